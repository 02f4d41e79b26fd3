package api

import (
	"context"
	"net/url"
	"strconv"
	"time"

	"trimtab/model"
)

// ConfirmWait is the longest that the daemon delays its answer to an order (a pause,
// resume, pin or unpin) while agents confirm it. A request asks for that with ?wait=5s.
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

// NotRestored returns a warning for each of a container's problems that means that a limit did not go back.
func NotRestored(container string, problems []model.Problem) (warnings []string) {
	for _, p := range problems {
		if p.Code == model.ProblemOutgrown || p.Code == model.ProblemWriteFailed {
			warnings = append(warnings, container+": "+p.Message)
		}
	}
	return warnings
}

// PauseRequest asks to pause one service, or all if Service is empty.
type PauseRequest struct {
	Service string `json:"service"`
	Restore bool   `json:"restore"`
	// Seconds is how long the pause lasts; zero is until it is resumed.
	Seconds float64 `json:"seconds"`
}

// Pause returns the pause that the request asks for at now.
func (r PauseRequest) Pause(now time.Time) model.Pause {
	p := model.Pause{Service: r.Service, Restore: r.Restore, Since: now.UTC()}
	if r.Seconds > 0 {
		p.Until = model.Some(p.Since.Add(time.Duration(r.Seconds * float64(time.Second))))
	}
	return p
}

// Paused answers a PauseRequest.
type Paused struct {
	Receipt
	Pause    Pause    `json:"pause"`
	Warnings []string `json:"warnings"`
}

// ResumeRequest lifts one service's pause, or all pauses if Service is empty.
type ResumeRequest struct {
	Service string `json:"service"`
}

// Resumed answers a ResumeRequest.
type Resumed struct {
	Receipt
	Lifted []Pause `json:"lifted"`
	// Remaining are the pauses that still hold what was to be resumed.
	Remaining []Pause  `json:"remaining"`
	Warnings  []string `json:"warnings"`
}

// Pause sets a pause that the coordinator keeps.
func (c Client) Pause(ctx context.Context, r PauseRequest) (Paused, error) {
	return post[Paused](ctx, c, PathPause+confirmed, r)
}

// Resume lifts pauses that the coordinator keeps.
func (c Client) Resume(ctx context.Context, r ResumeRequest) (Resumed, error) {
	return post[Resumed](ctx, c, PathResume+confirmed, r)
}

// PathPauseRisks is the route that says what a pause would put at risk, and changes nothing.
const PathPauseRisks = "/api/v1/pause/risks"

// PauseRisks names the containers that a pause may get OOM-killed, one in each warning.
type PauseRisks struct {
	Warnings []string `json:"warnings"`
}

// PauseRisks asks about a pause, on one node or on all if node is empty.
func (c Client) PauseRisks(ctx context.Context, r PauseRequest, node string) (PauseRisks, error) {
	query := url.Values{"service": {r.Service}, "restore": {strconv.FormatBool(r.Restore)}, "node": {node}}
	return get[PauseRisks](ctx, c, PathPauseRisks, query)
}

// The routes of pins.
const (
	PathPin   = "/api/v1/pin"
	PathUnpin = "/api/v1/unpin"
)

// Pin is a service's pin, or a request for one.
type Pin struct {
	Service string `json:"service"`
	model.Pin
}

// Pinned answers a request with the service's whole pin.
type Pinned struct {
	Pin Pin `json:"pin"`
	Receipt
	Warnings []string `json:"warnings"`
}

// UnpinRequest lifts a service's pins on some knobs, or on all if Knobs is empty.
type UnpinRequest struct {
	Service string       `json:"service"`
	Knobs   []model.Knob `json:"knobs"`
}

// Unpinned answers an UnpinRequest.
type Unpinned struct {
	Service string       `json:"service"`
	Lifted  []model.Knob `json:"lifted"`
	Receipt
	Warnings []string `json:"warnings"`
}

// Pin adds to a service's pin.
func (c Client) Pin(ctx context.Context, r Pin) (Pinned, error) {
	return post[Pinned](ctx, c, PathPin+confirmed, r)
}

// Unpin lifts pins, those of `docker update` included.
func (c Client) Unpin(ctx context.Context, r UnpinRequest) (Unpinned, error) {
	return post[Unpinned](ctx, c, PathUnpin+confirmed, r)
}
