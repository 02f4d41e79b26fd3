package api

import (
	"context"

	"trimtab/model"
)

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
