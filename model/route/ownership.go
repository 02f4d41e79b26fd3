package route

// Ownership is the result of a gateway's own check that a replica still has an address.
type Ownership int32

// The results.
const (
	// Unverifiable means that the gateway has no way to check.
	Unverifiable Ownership = iota
	// Unanswered means that the check gave no answer this time.
	Unanswered
	// Owned means that the replica has the address, and Lost that it no longer does.
	Owned
	Lost
)

// MayConnect reports whether a new connection to the address may carry requests. Current says
// that an up-to-date table has the replica from a node that reports.
func (o Ownership) MayConnect(current bool) bool {
	return o == Owned || o != Lost && current
}

// MayChoose reports whether requests may be given to the replica. Listed says that the table has it from a node that reports,
// and fresh that the table is up to date. A replica that cannot be verified keeps serving from a stale table
// over its open connections, which no other container can take over.
func (o Ownership) MayChoose(listed, fresh bool) bool {
	return o.MayConnect(listed && fresh) || o == Unverifiable && listed
}
