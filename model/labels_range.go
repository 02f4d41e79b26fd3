package model

// Range bounds a limit, and says where it starts.
type Range[T Cores | Bytes] struct{ Min, Start, Max T }

// Clamp returns the value in the range nearest to v.
func (r Range[T]) Clamp(v T) T { return min(max(v, r.Min), r.Max) }

// Hold narrows the range to a pinned value, if there is one. Labels may have
// changed since it was pinned, and they still bound it.
func (r Range[T]) Hold(pin Optional[T]) Range[T] {
	if at, set := pin.Get(); set {
		at = r.Clamp(at)
		return Range[T]{at, at, at}
	}
	return r
}

// CPURange returns the range of the CPU limit, or false if there is to be none.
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

// CPUPinRange widens the range r of the CPU limit for a pin. An operator needs no label to go under the declared limit.
func (l Labels) CPUPinRange(r Range[Cores]) Range[Cores] {
	r.Min = l.CPUMin.Or(minCores)
	return r
}

// MemoryRange returns the range of the memory limit, or false if there is to be none.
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
