package profile

// queue is a FIFO queue that can be read as one slice. It reuses its backing array. Appending to a plain slice that
// loses its head would hold twice its length, and never stop allocating.
type queue[T any] struct {
	// kept is the content, and is a part of room, the backing array. Drop the oldest values by slicing kept.
	kept, room []T
}

func (r *queue[T]) add(v T) {
	if n := len(r.kept); n == cap(r.kept) {
		// An eighth to spare keeps the copying at eight values for each one added.
		if cap(r.room) <= n+n/8 {
			r.room = make([]T, 0, n+n/4+1)
		}
		r.kept = append(r.room, r.kept...)
	}
	r.kept = append(r.kept, v)
}

func (r *queue[T]) keepLast(n int) { r.kept = r.kept[max(0, len(r.kept)-n):] }
