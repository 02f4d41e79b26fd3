package notify

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"strings"
	"syscall"
)

// httpStatus is an answer other than success.
type httpStatus int

func (s httpStatus) Error() string {
	return strings.TrimSpace(fmt.Sprintf("it answered HTTP %d %s", int(s), http.StatusText(int(s))))
}

// classify words a failure anew. The errors of shoutrrr, of the network and of servers quote URLs, tokens,
// hosts and addresses in many encodings, so only numbers pass from err to the result.
func classify(err error) error {
	if err == nil {
		return nil
	}
	if status, ok := errors.AsType[httpStatus](err); ok {
		return status
	}
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return fmt.Errorf("it answered SMTP %d", reply.Code)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("its host name could not be resolved")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("its certificate is not trusted, has expired or is for another host")
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("it does not speak TLS")
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return errors.New("it did not answer in time")
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it closed the connection")
	}
	return errors.New("the service did not accept the URL's credentials or options, or gave an unexpected answer")
}
