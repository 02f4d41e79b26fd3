package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Health asks /healthz, and returns an error unless the daemon is healthy.
func (c Client) Health(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := c.roundTrip(ctx, http.MethodGet, "/healthz", nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	cause, _ := io.ReadAll(io.LimitReader(response.Body, MaxBodyBytes)) // the status alone will do
	return fmt.Errorf("%s answered HTTP %d: %s", c.Addr, response.StatusCode, strings.TrimSpace(string(cause)))
}
