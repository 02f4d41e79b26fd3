package notify

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"trimtab/model/incident"
	"trimtab/model/notice"
)

const (
	slackPath   = "T00000000/B00000000/XXXXXXXXXXXXXXXXXXXXXXXX"
	telegramBot = "123456789:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
)

// chat stands in for the network, since these services' hosts are fixed. It answers as each service's API does.
type chat struct {
	// status is its answer. Zero is success.
	status int
	urls   []string
	// payload holds the fields of Slack's, Discord's and Telegram's latest message.
	payload struct {
		Text, Content string
		ParseMode     string `json:"parse_mode"`
		Attachments   []struct{ Text string }
		Embeds        []struct{ Title, Description string }
	}
}

func (c *chat) RoundTrip(r *http.Request) (*http.Response, error) {
	c.urls = append(c.urls, r.URL.String())
	w := httptest.NewRecorder()
	switch body, _ := io.ReadAll(r.Body); {
	case c.status != 0:
		w.Header().Set("Retry-After", "60")
		w.WriteHeader(c.status)
	case json.Unmarshal(body, &c.payload) != nil || !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json"):
		w.WriteHeader(http.StatusBadRequest)
	case r.URL.Host == "discord.com":
		w.WriteHeader(http.StatusNoContent)
	case r.URL.Host == "hooks.slack.com":
		fmt.Fprint(w, "ok")
	default:
		fmt.Fprint(w, `{"ok":true}`)
	}
	return w.Result(), nil
}

// shown returns the lines that a reader sees, with the title first.
func (c *chat) shown() string {
	p := &c.payload
	if p.ParseMode == "HTML" {
		return html.UnescapeString(strings.Replace(strings.TrimPrefix(p.Text, "<b>"), "</b>", "", 1))
	}
	text := p.Text + p.Content
	for _, line := range p.Attachments {
		text += "\n" + line.Text
	}
	for _, line := range p.Embeds {
		text += line.Title + "\n" + line.Description
	}
	return text
}

// chats holds the address that each URL must post to.
var chats = map[string]string{
	"slack://hook:" + strings.ReplaceAll(slackPath, "/", "-") + "@webhook": "https://hooks.slack.com/services/" + slackPath,
	"slack://xoxb:" + strings.ReplaceAll(slackPath, "/", "-") + "@C001":    "https://slack.com/api/chat.postMessage",
	"https://hooks.slack.com/services/" + slackPath:                        "https://hooks.slack.com/services/" + slackPath,

	"discord://to-k_en@42":                                    "https://discord.com/api/webhooks/42/to-k_en",
	"discord://token@42?JSON=yes":                             "https://discord.com/api/webhooks/42/token",
	"discord://token@42/raw":                                  "https://discord.com/api/webhooks/42/token",
	"https://discord.com/api/webhooks/42/to-k_en?thread_id=7": "https://discord.com/api/webhooks/42/to-k_en?thread_id=7",

	"telegram://" + telegramBot + "@telegram?chats=-100":                      "https://api.telegram.org/bot" + telegramBot + "/sendMessage",
	"telegram://" + telegramBot + "@telegram?chats=-100&parseMode=MarkdownV2": "https://api.telegram.org/bot" + telegramBot + "/sendMessage",
}

func TestChatsShowEveryNameAsText(t *testing.T) {
	for _, name := range []string{"shop_api", "@everyone", "<!channel>", "<@U01>", "<b>a</b>&amp;", "[a](http://b.example)", "__a__", "*a*", "`a`", "||a||", `a"\n`} {
		message := notice.Compose(time.Now(), name, []incident.Incident{
			{ID: 1, Service: name, Began: time.Now(), Summary: name + ": down for 20 s."},
			{ID: 2, Service: "db", Began: time.Now(), Summary: "db: Cause: CPU, taken by " + name + "."},
		})
		for url, address := range chats {
			c := new(chat)
			err := receivers(t, url)[0].sendThrough(&transport{ctx: t.Context(), network: c}, message)
			if err != nil || len(c.urls) != 1 || c.urls[0] != address {
				t.Fatalf("%s posted to %q: %v", url, c.urls, err)
			}
			if got := c.shown(); got != message.Title+"\n"+message.Body || strings.ContainsAny(got, "@<>&[]*`|\\") || strings.Contains(got, "__") {
				t.Errorf("%s shows %q as %q", url, name, got)
			}
		}
	}
}

func TestAChatThatRefusesIsAskedOnce(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusTooManyRequests, http.StatusBadGateway} {
		for url := range chats {
			c := &chat{status: status}
			err := receivers(t, url)[0].sendThrough(&transport{ctx: t.Context(), network: c}, hello)
			if fmt.Sprint(classify(err)) != httpStatus(status).Error() || len(c.urls) != 1 {
				t.Errorf("%s gave %v for %d, after %d requests", url, classify(err), status, len(c.urls))
			}
		}
	}
}

func TestEveryChatsURLIsRedacted(t *testing.T) {
	for url := range chats {
		if got := Redact(`unknown flag "` + url + `"`); strings.Contains(got, "XXX") || strings.Contains(got, "AAA") || strings.Contains(got, "42") {
			t.Errorf("%s is redacted to %s", url, got)
		}
	}
}
