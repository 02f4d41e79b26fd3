// Package browser drives headless Chromium through the dashboard, for tests.
package browser

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"trimtab/test/testenv"
)

// Tab is a page of one site. Its methods fail the test.
type Tab struct {
	t    *testing.T
	ctx  context.Context
	site string
}

// Open serves a site on loopback, and starts a browser that can reach nothing else.
// An uncaught exception, or a breach of the site's security policy, fails the test.
func Open(t *testing.T, site http.Handler) Tab {
	t.Helper()
	testenv.NeedProgram(t, "chromium")
	server := httptest.NewServer(site)
	t.Cleanup(server.Close)
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	tab := Tab{t, ctx, server.URL}
	tab.Look(1280, "light")

	listened, messages := make(chan struct{}), chromedp.Console(ctx)
	t.Cleanup(func() { closeTab(); <-listened })
	go func() {
		defer close(listened)
		for m, err := range messages {
			// A refusal by the API is logged too, and is the page's to handle.
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == chromedp.ConsoleError && !strings.Contains(m.Text, "Failed to load resource")) {
				t.Errorf("%s:%d: %s", m.URL, m.Line+1, m.Text)
			}
		}
	}()
	return tab
}

// Through is a site that a client reaches at addr, as in another network namespace.
func Through(client *http.Client, addr string) http.Handler {
	return &httputil.ReverseProxy{
		Transport:    client.Transport,
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", addr },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
}

func run[T any](tab Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	result, err := chromedp.Run(tab.ctx, action)
	if err != nil {
		tab.t.Fatal(err)
	}
	return result
}

// Look sets the width of the window, and the colour scheme: light or dark.
func (tab Tab) Look(width int64, scheme string) {
	tab.t.Helper()
	run(tab, chromedp.EmulateViewport(width, 800))
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, media); err != nil {
		tab.t.Fatal(err)
	}
}

// Visit loads a page, such as "hosts", and waits until it shows all the words.
func (tab Tab) Visit(page string, words ...string) {
	tab.t.Helper()
	run(tab, chromedp.Navigate("about:blank")) // or only the fragment would change
	run(tab, chromedp.Navigate(tab.site+"/#"+page))
	tab.Shows(words...)
}

// Shows waits until the page's visible text has all the words.
func (tab Tab) Shows(words ...string) {
	tab.t.Helper()
	testenv.Eventually(tab.t, "the page shows what it should", func() error {
		text := run(tab, chromedp.Evaluate[string]("document.body.innerText"))
		for _, word := range words {
			if !strings.Contains(text, word) {
				return fmt.Errorf("no %q in\n%s", word, text)
			}
		}
		return nil
	})
}

// Holds waits until a JavaScript expression is true.
func (tab Tab) Holds(expression string) {
	tab.t.Helper()
	testenv.Eventually(tab.t, expression, func() error {
		if !run(tab, chromedp.Evaluate[bool]("Boolean("+expression+")")) {
			return fmt.Errorf("not so on\n%s", run(tab, chromedp.Evaluate[string]("document.body.innerText")))
		}
		return nil
	})
}

// Type presses keys.
func (tab Tab) Type(keys string) {
	tab.t.Helper()
	run(tab, chromedp.KeyEvent(keys))
}

// Click presses the mouse on the first element that a CSS selector matches.
func (tab Tab) Click(selector string) {
	tab.t.Helper()
	tab.Drag(selector, 0.1, 0.1)
}

// Drag moves the pressed mouse across the first element that a CSS selector matches, between two shares of its width.
func (tab Tab) Drag(selector string, from, to float64) {
	tab.t.Helper()
	element := fmt.Sprintf("document.querySelector(%q)", selector)
	tab.Holds(element)
	box := run(tab, chromedp.Evaluate[struct{ X, Y, Width, Height float64 }](
		"("+element+".scrollIntoView({block: 'center'}), "+element+".getClientRects()[0].toJSON())"))
	mouse := func(event input.DispatchMouseEventType, share float64) {
		run(tab, chromedp.MouseEvent(event, box.X+share*box.Width, box.Y+box.Height/2, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	}
	mouse("mousePressed", from)
	mouse("mouseMoved", to)
	mouse("mouseReleased", to)
}

// Shoot saves the whole page as NAME.png, if TRIMTAB_SCREENSHOTS names a directory.
func (tab Tab) Shoot(name string) {
	tab.t.Helper()
	if dir := os.Getenv("TRIMTAB_SCREENSHOTS"); dir != "" {
		if err := os.WriteFile(filepath.Join(dir, name+".png"), run(tab, chromedp.FullScreenshot(100)), 0o644); err != nil {
			tab.t.Error(err)
		}
	}
}
