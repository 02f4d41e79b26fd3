package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"trimtab/internal/api"
)

// answer replies with the result of serve as JSON, or with its error as a refusal.
func answer[Answer any](serve func(*http.Request) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := serve(r)
		if err != nil {
			api.Refuse(w, err)
			return
		}
		api.Reply(w, http.StatusOK, value)
	}
}

// get serves a read that has no parameters.
func get[Answer any](read func() Answer) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { api.Reply(w, http.StatusOK, read()) }
}

// byService serves a read whose only parameter is ?service=.
func byService[Answer any](read func(name string) (Answer, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (Answer, error) { return read(r.URL.Query().Get("service")) })
}

// post serves a request with a JSON body, which is complete once apply returns.
func post[Request, Answer any](apply func(Request) (Answer, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (none Answer, _ error) {
		request, err := decode[Request](r)
		if err != nil {
			return none, err
		}
		return apply(request)
	})
}

// command serves a change that agents have to carry out. After apply, confirm fills in how
// far they have come, and may wait for as long as the request's ?wait= allows.
func command[Request, Answer any](apply func(Request) (Answer, error), confirm func(context.Context, *Answer)) http.HandlerFunc {
	return answer(func(r *http.Request) (result Answer, _ error) {
		wait, err := duration(r, "wait", "5s")
		if err != nil {
			return result, err
		}
		request, err := decode[Request](r)
		if err != nil {
			return result, err
		}
		ctx, cancel := context.WithTimeout(r.Context(), min(wait, api.ConfirmWait))
		defer cancel()
		if result, err = apply(request); err == nil {
			confirm(ctx, &result)
		}
		return result, err
	})
}

// decode refuses unknown fields, because a pause with a misspelt "service" would pause every service.
func decode[Request any](r *http.Request) (request Request, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&request)
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case err == nil || tooLarge:
		return request, err
	case errors.Is(err, io.EOF):
		return request, api.BadRequest("the body is empty; send a JSON object, which for a pause of every service is {}")
	}
	return request, api.BadRequest("read the request: %v", err)
}

// count reads a query parameter. It is negative if that is no number, for the caller to refuse while naming the range.
func count(r *http.Request, name string, absent int) int {
	n, err := strconv.Atoi(cmp.Or(r.URL.Query().Get(name), strconv.Itoa(absent)))
	if err != nil {
		return -1
	}
	return n
}

// duration reads a query parameter, which is zero if it is absent.
func duration(r *http.Request, name, example string) (time.Duration, error) {
	text := cmp.Or(r.URL.Query().Get(name), "0")
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = api.ParseDuration(text) // which takes days, but not zero
	}
	if err != nil || d < 0 {
		return 0, api.BadRequest("%s: want a time with its unit, such as %s", name, example)
	}
	return d, nil
}
