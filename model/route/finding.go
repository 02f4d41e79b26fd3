package route

// Finding is what a gateway has seen for itself of whether a replica still has an address.
type Finding int32

// The findings.
const (
	// Unverifiable means that the gateway has no way to check.
	Unverifiable Finding = iota
	// Unanswered means that the check gave no answer this time.
	Unanswered
	Owned
	Lost
)

// MayConnect reports whether a new connection to the address may carry requests. Current says
// that an up-to-date table has the replica from a node that reports.
func (f Finding) MayConnect(current bool) bool {
	return f == Owned || f != Lost && current
}

// MayChoose reports whether requests may be given to the replica. One that cannot be verified
// keeps serving from a stale table over its open connections, which no other container can take over.
func (f Finding) MayChoose(listed, fresh bool) bool {
	return f.MayConnect(listed && fresh) || f == Unverifiable && listed
}
