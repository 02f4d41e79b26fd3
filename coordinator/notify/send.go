package notify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nicholas-fedor/shoutrrr/pkg/format"
	"github.com/nicholas-fedor/shoutrrr/pkg/router"
	"github.com/nicholas-fedor/shoutrrr/pkg/types"

	"trimtab/model/notice"
)

// sendTimeout bounds one attempt to send.
const sendTimeout = 20 * time.Second

var errPanic = errors.New("shoutrrr panicked")

// send makes one attempt to deliver a message. It returns in time even if the service does not, as
// shoutrrr's SMTP has no deadline once it is connected. It calls finished when the service has returned.
func (r Receiver) send(ctx context.Context, message notice.Message, finished func()) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		err := r.sendThrough(newTransport(ctx, r.skipsVerification()), message)
		finished()
		result <- err
	}()
	select {
	case err := <-result:
		return classify(err)
	case <-ctx.Done():
		return classify(ctx.Err())
	}
}

func (r Receiver) sendThrough(requests *transport, message notice.Message) error {
	err := r.withService(newClient(requests), func(service types.Service) error {
		return service.Send(message.Body, r.title(service, message.Title))
	})
	return cmp.Or(requests.failure, err)
}

// check has the service read its URL. Matrix also tries to log in, which the offline transport prevents.
func (r Receiver) check() error {
	switch err := r.withService(newClient(offline{}), func(types.Service) error { return nil }); {
	case err == nil, errors.Is(err, errOffline):
		return nil
	case errors.Is(err, format.ErrInvalidConfigKey):
		return fmt.Errorf("has an option that %s does not take", r.Scheme)
	}
	return fmt.Errorf("does not have the form that shoutrrr wants for %s", r.Scheme)
}

// withService sets a service up for one use, with no logger, since services log URLs.
// A service is not kept, because MQTT's stops working ten seconds after its first message.
func (r Receiver) withService(client *http.Client, use func(types.Service) error) (err error) {
	defer func() {
		// A panic would end the agent too, and its value may quote the URL.
		if recover() != nil {
			err = errPanic
		}
	}()
	service, err := new(router.ServiceRouter).NewService(r.Scheme)
	if err != nil {
		return err
	}
	u := new(*r.url)
	if u.Scheme != r.Scheme {
		custom, ok := service.(types.CustomURLService)
		if !ok {
			return router.ErrCustomURLsNotSupported
		}
		if u, err = custom.GetServiceURLFromCustom(u); err != nil {
			return err
		}
	}
	// Matrix uses its client during Initialize, and some services replace theirs there.
	// Pushbullet forgets its token if it is given a client afterwards.
	setter, speaksHTTP := service.(types.HTTPClientSetter)
	if speaksHTTP {
		setter.SetHTTPClient(client)
	}
	if err := service.Initialize(u, nil); err != nil {
		return err
	}
	if speaksHTTP && r.Scheme != "pushbullet" {
		setter.SetHTTPClient(client)
	}
	if closer, ok := service.(io.Closer); ok {
		defer closer.Close()
	}
	return use(service)
}

// title gives no title to a service that would refuse one, or whose URL has its own.
func (r Receiver) title(service types.Service, title string) *types.Params {
	keys := format.NewPropKeyResolver(format.GetServiceConfig(service))
	if !slices.Contains(keys.QueryFields(), types.TitleKey) || r.option(types.TitleKey, "subject") != "" {
		return &types.Params{}
	}
	return &types.Params{types.TitleKey: title}
}

// skipsVerification reads the options of ntfy and Gotify that would otherwise act on their own HTTP clients.
func (r Receiver) skipsVerification() bool {
	skip, _ := format.ParseBool(r.option("disabletlsverification", "insecureskipverify"), false)
	return skip && (r.Scheme == "ntfy" || r.Scheme == "gotify")
}

// option returns the value of an option that has any of these names, in any case.
func (r Receiver) option(names ...string) string {
	for key, values := range r.url.Query() {
		if slices.Contains(names, strings.ToLower(key)) {
			return values[0]
		}
	}
	return ""
}
