package api

import "time"

// ConfirmWait is the longest that the daemon holds back its answer to an order
// while agents confirm it. A request asks for that with ?wait=5s.
const ConfirmWait = 5 * time.Second

// Receipt says how far an order has come. An order that is not applied yet still
// stands, and agents carry it out when they hear of it.
type Receipt struct {
	// Applied is set if every agent that the order concerns has reported it carried out.
	Applied bool `json:"applied"`
	// Unconfirmed names the nodes whose agents have not.
	Unconfirmed []string `json:"unconfirmed"`
}
