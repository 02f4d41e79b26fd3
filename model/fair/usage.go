// Package fair implements fair sharing among the senders of spans, so that one sender's flood cannot crowd out the
// rest. Usage shares out a bounded resource, Victim is the eviction policy of a bounded table, and Recent is a bounded
// map. Nothing in it is safe for concurrent use.
package fair

import (
	"container/heap"

	"trimtab/model"
)

// Usage counts how much of one resource each sender holds. Its zero value is ready to use.
type Usage[N ~int | ~int64] struct {
	total    N
	accounts map[model.Sender]*account[N]
	ranking  ranking[N]
}

type account[N ~int | ~int64] struct {
	sender model.Sender
	held   N
	index  int
}

// Add changes what a sender holds. A sender that holds nothing takes no memory.
func (u *Usage[N]) Add(sender model.Sender, amount N) {
	a := u.accounts[sender]
	if a == nil {
		if u.accounts == nil {
			u.accounts = map[model.Sender]*account[N]{}
		}
		a = &account[N]{sender: sender}
		u.accounts[sender] = a
		heap.Push(&u.ranking, a)
	}
	a.held += amount
	u.total += amount
	if a.held == 0 {
		heap.Remove(&u.ranking, a.index)
		delete(u.accounts, sender)
	} else {
		heap.Fix(&u.ranking, a.index)
	}
}

// Of returns what a sender holds.
func (u *Usage[N]) Of(sender model.Sender) N {
	if a := u.accounts[sender]; a != nil {
		return a.held
	}
	return 0
}

// Total returns what all senders hold together.
func (u *Usage[N]) Total() N { return u.total }

// Heaviest returns the sender that holds most. Some sender must hold something.
func (u *Usage[N]) Heaviest() model.Sender { return u.ranking[0].sender }

// Admits reports whether a sender may take more of a resource that cannot be taken
// back from it. This is a dynamic threshold, as in a switch's shared buffer: a sender
// must hold less than is still free. One flood gets half the capacity, two get a
// third each, and the rest stays free for the senders that hold little.
func (u *Usage[N]) Admits(sender model.Sender, capacity N) bool {
	return u.Of(sender) < capacity-u.total
}

// ranking is a heap, with the account that holds most on top.
type ranking[N ~int | ~int64] []*account[N]

func (r *ranking[N]) Len() int           { return len(*r) }
func (r *ranking[N]) Less(i, j int) bool { return (*r)[i].held > (*r)[j].held }

func (r *ranking[N]) Swap(i, j int) {
	all := *r
	all[i], all[j] = all[j], all[i]
	all[i].index, all[j].index = i, j
}

func (r *ranking[N]) Push(x any) {
	a := x.(*account[N])
	a.index, *r = len(*r), append(*r, a)
}

func (r *ranking[N]) Pop() any {
	last := (*r)[len(*r)-1]
	*r = (*r)[:len(*r)-1]
	return last
}
