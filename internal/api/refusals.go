package api

import (
	"fmt"
	"net/http"
)

// BadRequest is the refusal of a request that is malformed.
func BadRequest(format string, args ...any) error {
	return &Error{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}

// Conflict is the refusal of a sound request that the present state does not allow.
func Conflict(format string, args ...any) error {
	return &Error{Status: http.StatusConflict, Message: fmt.Sprintf(format, args...)}
}
