package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

var errNotFound = errors.New("not found")

// raw calls the engine in its own latest API version. The client's version and
// its structs would each drop what a newer engine has added to a service.
// The answer is nil for a call that has none.
func (e *Engine) raw(ctx context.Context, method, path string, body json.RawMessage, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, e.intervals.call)
	defer cancel()
	ping, err := e.api.Load().Ping(ctx)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://docker/v"+ping.APIVersion+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := e.rawTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		if answer == nil {
			return nil
		}
		return json.NewDecoder(response.Body).Decode(answer)
	}
	var refusal struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&refusal) // the status is then all there is to say
	switch {
	case response.StatusCode == http.StatusNotFound:
		// An update is also refused so if a network or a secret that its spec names is gone.
		return fmt.Errorf("%w: %s", errNotFound, refusal.Message)
	case strings.Contains(refusal.Message, "not a swarm manager") && !strings.Contains(refusal.Message, "being prepared"):
		return ErrNotManager
	}
	return fmt.Errorf("%s: %s", response.Status, refusal.Message)
}

// object is a JSON object of which Trimtab understands only some fields, and must write the rest back unchanged.
type object map[string]json.RawMessage

// field decodes one field of an object, and joins any error to errs. It returns the zero value for a field that is
// absent or null.
func field[T any](o object, name string, errs *error) (value T) {
	if raw, present := o[name]; present {
		*errs = errors.Join(*errs, json.Unmarshal(raw, &value))
	}
	return value
}

// setField encodes one field of an object, and joins any error to errs. Null or an empty list removes the field.
func setField[T any](o object, name string, value T, errs *error) {
	raw, err := json.Marshal(value)
	*errs = errors.Join(*errs, err)
	if o[name] = raw; string(raw) == "null" || string(raw) == "[]" {
		delete(o, name)
	}
}
