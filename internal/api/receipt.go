package api

import (
	"time"

	"trimtab/model"
)

// ConfirmWait is the longest that the daemon holds back its answer to an order
// while agents confirm it. A request asks for that with ?wait=5s.
const ConfirmWait = 5 * time.Second

// confirmed is the query by which a Client waits.
var confirmed = "?wait=" + ConfirmWait.String()

// Receipt says how far an order has come. An order that is not applied yet still
// stands, and agents carry it out when they hear of it.
type Receipt struct {
	// Applied is set if every agent that the order concerns has reported it carried out.
	Applied bool `json:"applied"`
	// Unconfirmed names the nodes whose agents have not.
	Unconfirmed []string `json:"unconfirmed"`
}

// NotRestored words the problems of a paused container that tell of a limit which did not go back.
func NotRestored(container string, problems []model.Problem) (warnings []string) {
	for _, p := range problems {
		if p.Code == model.ProblemOutgrown || p.Code == model.ProblemWriteFailed {
			warnings = append(warnings, container+": "+p.Message)
		}
	}
	return warnings
}
