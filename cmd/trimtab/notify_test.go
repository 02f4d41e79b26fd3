package main

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestNotifyTakesURLsFromEverySource(t *testing.T) {
	var mu sync.Mutex
	var got []string
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		got = append(got, r.URL.Path)
	}))
	defer receiver.Close()
	s, at := newShell(t), strings.NewReplacer("URL", "generic+"+receiver.URL).Replace
	reaches := func(line string, paths ...string) {
		t.Helper()
		s.expect(at(line), 0, "Receiver 1 (generic) took the message.")
		if slices.Sort(got); !slices.Equal(got, paths) {
			t.Errorf("%s reached %q, want %q", line, got, paths)
		}
		got = nil
	}
	s.expect("notify", 2, "there is no URL")
	s.config(at("notify:\n  - URL/a,b\n  - URL/c\n"))
	reaches("notify", "/a,b", "/c")
	s.env["TRIMTAB_NOTIFY"] = at("URL/d,e,URL/f URL/g")
	reaches("notify", "/d,e", "/f", "/g")
	reaches("notify --notify URL/h --notify URL/i URL/j", "/h", "/i", "/j")
	reaches("notify URL/k", "/k")
	s.expect(at("notify URL generic+http://127.0.0.1:1"), 1, "Receiver 2 (generic) failed: connection refused.")
	s.expect("notify --format json generic+http://127.0.0.1:1", 1, `"ok": false`, `"receiver": 1`, `"error": "connection refused"`)
}

func TestNoMistakeShowsANotificationURL(t *testing.T) {
	const secret, url = "s3cr3t", "generic+http://127.0.0.1:1/s3cr3t"
	for _, c := range []struct{ line, variable, file, says string }{
		{line: "config --format json", file: "notify: " + url, says: `"option": "notify"`},
		{line: "config", variable: url, says: "coordinator, up"},
		{line: "doctor", variable: url, says: "docker"},
		{line: "up --help --notify " + url, says: "--notify url"},
		{line: "up --notify " + url + "%zz", says: "URL 1 of --notify is malformed"},
		{line: "coordinator", variable: url + " slak://" + secret, says: "URL 2 of --notify names no known service"},
		{line: "config", file: "notify: [" + url + ", hooks.example/" + secret + "]", says: "URL 2 of --notify is malformed"},
		{line: "config", file: "up:\n  notify: " + url, says: "move it to the top level"},
		{line: "config", file: "log-level: info\n  - " + url, says: `"info - generic+http://…"`},
		{line: "config", file: "notify:\n  " + url + ":", says: "want a single value"},
		{line: "up --notify " + url + " " + url, says: "takes no argument"},
		{line: "up -notify=" + url, says: "unknown shorthand flag"},
		{line: url, says: "unknown command"},
	} {
		s := newShell(t)
		s.config(c.file)
		s.env["TRIMTAB_NOTIFY"] = c.variable
		var out strings.Builder
		run(t.Context(), strings.Fields(c.line), process{stdout: &out, stderr: &out, lookupEnv: func(name string) (string, bool) { return s.env[name], true }})
		if got := out.String(); !strings.Contains(got, c.says) || strings.Contains(got, secret) {
			t.Errorf("%+v: got\n%s", c, got)
		}
	}
}
