package model

// Range bounds a limit, and says where it starts.
type Range[T Cores | Bytes | int] struct{ Min, Start, Max T }

// Clamp returns the value in the range nearest to v.
func (r Range[T]) Clamp(v T) T { return min(max(v, r.Min), r.Max) }

// Pinned narrows the range to a pinned value, if there is one. The labels may have changed since the pin was set, so the value is
// clamped.
func (r Range[T]) Pinned(pin Optional[T]) Range[T] {
	if at, set := pin.Get(); set {
		at = r.Clamp(at)
		return Range[T]{at, at, at}
	}
	return r
}

// CPURange returns the range of the quota, by default 1 to 4 times the declared limit, or false if there is to be no quota.
func (l Labels) CPURange(d Declared) (Range[Cores], bool) {
	start, limited := d.CPU.Get()
	if !limited {
		start, limited = l.CPUMax.Get()
	}
	r := Range[Cores]{Min: l.CPUMin.Or(min(start, l.CPUMax.Or(start)))}
	r.Max = l.CPUMax.Or(max(4*start, r.Min))
	r.Start = r.Clamp(start)
	return r, limited
}

// CPUPinRange returns the range that a CPU pin may take. Unlike Trimtab, an operator may go under the declared limit with no label.
func (l Labels) CPUPinRange(r Range[Cores]) Range[Cores] {
	r.Min = l.CPUMin.Or(minCores)
	return r
}

// ReplicaRange returns the range of the count of replicas, by default from the declared count, or false if the count is to stay.
func (l Labels) ReplicaRange(declared int) (Range[int], bool) {
	most, scaled := l.ReplicasMax.Get()
	r := Range[int]{Min: l.ReplicasMin.Or(min(declared, most)), Max: most}
	r.Start = r.Clamp(declared)
	return r, scaled
}

// MemoryRange returns the range of the memory limit, by default 1 to 2 times the declared one, or false if there is to be no limit.
func (l Labels) MemoryRange(d Declared) (Range[Bytes], bool) {
	start, limited := d.Memory.Get()
	if !limited {
		start, limited = l.MemoryMax.Get()
	}
	r := Range[Bytes]{Min: l.MemoryMin.Or(start)}
	r.Max = max(l.MemoryMax.Or(2*start), r.Min)
	r.Start = r.Clamp(start)
	return r, limited
}
