package fair

// Recent is a two-generation cache: a map that forgets the keys that were written longest ago. It holds at least the
// latest Size keys, and at most twice as many. Unlike in an LRU cache, a read does not refresh a key.
type Recent[K comparable, V any] struct {
	Size         int
	newer, older map[K]V
}

// Get returns a key's value, if it is still remembered.
func (r *Recent[K, V]) Get(key K) (V, bool) {
	value, found := r.newer[key]
	if !found {
		value, found = r.older[key]
	}
	return value, found
}

// Put sets a key's value, and makes the key the latest.
func (r *Recent[K, V]) Put(key K, value V) {
	if _, found := r.newer[key]; !found && (r.newer == nil || len(r.newer) >= r.Size) {
		r.newer, r.older = map[K]V{}, r.newer
	}
	r.newer[key] = value
}

// Delete forgets a key.
func (r *Recent[K, V]) Delete(key K) {
	delete(r.newer, key)
	delete(r.older, key)
}
