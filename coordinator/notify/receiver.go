package notify

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/nicholas-fedor/shoutrrr/pkg/router"
)

// MaxReceivers bounds the URLs of --notify.
const MaxReceivers = 16

// Receiver is one checked URL of --notify. It prints as its position and scheme, such as "2 (slack)".
type Receiver struct {
	Position int
	Scheme   string
	// url is behind a pointer, so that fmt shows only an address even where it cannot call String.
	url *url.URL
}

func (r Receiver) String() string { return fmt.Sprintf("%d (%s)", r.Position, r.Scheme) }

// markupOptions lists, by scheme, the options that would make a service parse a message. They are dropped.
var markupOptions = map[string]string{"discord": "json", "ntfy": "markdown", "smtp": "usehtml", "telegram": "parsemode"}

// webhooks turn the addresses that Slack and Discord hand out into shoutrrr's URLs.
var webhooks = map[*regexp.Regexp]string{
	regexp.MustCompile(`https://hooks\.slack\.com/services/(\w+)/(\w+)/(\w+)`):     "slack://hook:$1-$2-$3@webhook",
	regexp.MustCompile(`https://discord(?:app)?\.com/api/webhooks/(\d+)/([\w-]+)`): "discord://$2@$1",
}

// schemes are shoutrrr's, but for "logger", which sends nothing.
func schemes() []string {
	all := slices.DeleteFunc(new(router.ServiceRouter).ListServices(), func(scheme string) bool { return scheme == "logger" })
	slices.Sort(all)
	return all
}

// Split finds the URLs in a flag's or a variable's value. White space parts them. So does a comma
// that a scheme follows, while any other comma belongs to its URL, as in ?to=ann@example.org,bo@example.org.
func Split(text string) []string {
	return strings.Fields(regexp.MustCompile(`[,;]\s*([A-Za-z][\w+]*://)`).ReplaceAllString(text, " $1"))
}

// Redact hides each receiver's URL in a text. It is for errors that quote what a user typed in the wrong place.
func Redact(text string) string {
	for address := range webhooks {
		text = address.ReplaceAllString(text, "https://…")
	}
	return regexp.MustCompile(`(?i)((?:`+strings.Join(schemes(), "|")+`)(?:\+\w+)?://)[^\s"]+`).ReplaceAllString(text, "$1…")
}

// Parse checks URLs, and contacts no server. Its error holds no part of a URL but a known scheme.
func Parse(urls []string) ([]Receiver, error) {
	if len(urls) > MaxReceivers {
		return nil, fmt.Errorf("--notify has %d URLs; the limit is %d", len(urls), MaxReceivers)
	}
	receivers := make([]Receiver, len(urls))
	for i, text := range urls {
		r, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("URL %d of --notify %w", i+1, err)
		}
		if same := slices.Index(urls, text); same < i {
			return nil, fmt.Errorf("URL %d of --notify repeats URL %d", i+1, same+1)
		}
		r.Position = i + 1
		receivers[i] = r
	}
	return receivers, nil
}

func parse(text string) (Receiver, error) {
	for address, form := range webhooks {
		if strings.HasPrefix(text, "https:") {
			text = address.ReplaceAllString(text, form)
		}
	}
	u, err := url.Parse(text)
	if err != nil || u.Opaque != "" || u.Scheme == "" || strings.Contains(text, "#") {
		return Receiver{}, errors.New("is malformed; want SERVICE://…, with each space, # or % inside it percent-encoded, and each / or ? in a password")
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return Receiver{}, errors.New("has malformed options; percent-encode each ; or % in them")
	}
	scheme, _, _ := strings.Cut(u.Scheme, "+")
	switch {
	case scheme == "http" || scheme == "https":
		return Receiver{}, fmt.Errorf("names no service; for a plain webhook, begin it with generic+%s://", scheme)
	case !slices.Contains(schemes(), scheme):
		return Receiver{}, fmt.Errorf("names no known service; want one of %s", strings.Join(schemes(), ", "))
	}
	if markup, has := markupOptions[scheme]; has {
		for key := range options {
			if strings.EqualFold(key, markup) {
				options.Del(key)
			}
		}
		u.RawQuery = options.Encode()
	}
	if scheme == "discord" && u.Path == "/raw" { // another spelling of its option json
		u.Path = ""
	}
	r := Receiver{Scheme: scheme, url: u}
	return r, r.check()
}
