package model

import "time"

// UpdatePin identifies the pin that one `docker update` put on one knob of one
// container. A later update of the same knob makes another UpdatePin, so an order
// to lift this one can be repeated or delayed without touching that.
type UpdatePin struct {
	Container string `json:"container"`
	Knob      Knob   `json:"knob"`
	// Since is when the agent saw the update, by its own clock. It is zero for
	// a pin that an earlier release made or reports.
	Since time.Time `json:"since,omitzero"`
}

// Same reports whether p and other are one pin.
func (p UpdatePin) Same(other UpdatePin) bool {
	return p.Container == other.Container && p.Knob == other.Knob && p.Since.Equal(other.Since)
}
