package api

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFind(t *testing.T) {
	s := Status{Containers: []Container{
		{Name: "shop_web_1", Service: "shop_web", ShortName: "web"},
		{Name: "shop_web_2", Service: "shop_web", ShortName: "web"},
		{Name: "blog_web_1", Service: "blog_web", ShortName: "web"},
		{Name: "shop_cart_1", Service: "shop_cart", ShortName: "cart"},
		{Name: "shop_db_1", Service: "shop_db", ShortName: "db"},
		{Name: "db", Service: "db", ShortName: "db"},
		{Name: "DB", Service: "DB", ShortName: "DB"},
	}}
	for name, want := range map[string]string{
		"shop_web":   "shop_web of 2",
		"shop_web_2": "shop_web_2 of 1",
		"Cart":       "shop_cart of 1",
		"db":         "db of 1",
		"DB":         "DB of 1",
		"Db":         "name one of DB, db",
		"web":        "name one of blog_web, shop_web",
		"car":        "did you mean shop_cart?",
		"mail":       "the services are DB, blog_web, db, shop_cart, shop_db, shop_web",
	} {
		target, err := s.Find(name)
		got := fmt.Sprintf("%s of %d", target.Name, len(target.Containers))
		if got != want && (err == nil || !strings.HasSuffix(err.Error(), want)) {
			t.Errorf("%s gives %s, %v; want %s", name, got, err, want)
		}
	}
}

func TestStateDirTokenStaysOnLoopback(t *testing.T) {
	dir := t.TempDir()
	for name, token := range map[string]string{AdminTokenFile: "admin\r\n", ReadTokenFile: "read\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(token), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct{ addr, given, method, want string }{
		{"127.0.0.1:7380", "", http.MethodPost, "admin"},
		{"[::1]:7380", "", http.MethodGet, "read"},
		{"localhost:7380", "", http.MethodPost, "admin"},
		{"127.0.0.1:7380", "given", http.MethodPost, "given"},
		{"192.0.2.7:7380", "given", http.MethodPost, "given"},
		{"192.0.2.7:7380", "", http.MethodPost, ""},
		{"127.0.0.1.example:7380", "", http.MethodGet, ""},
	} {
		if got := (Client{Addr: test.addr, Token: test.given, StateDir: dir}).TokenFor(test.method, PathStatus); got != test.want {
			t.Errorf("%+v: the token is %q", test, got)
		}
	}
}

func TestClientAtSomethingElse(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case PathStatus:
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case PathHistory:
			fmt.Fprint(w, "<html>")
		default:
			t.Errorf("the client took its token to %s", r.URL)
		}
	}))
	client := Client{Addr: server.Listener.Addr().String(), Token: "secret"}
	_, redirected := client.Status(t.Context())
	_, garbled := client.History(t.Context(), HistoryQuery{})
	for _, err := range []error{redirected, garbled} {
		if err == nil || !strings.Contains(err.Error(), "--addr") {
			t.Errorf("got %v, want a pointer to --addr", err)
		}
	}
	server.Close()
	if _, err := client.Status(t.Context()); !errors.Is(err, ErrUnreachable) {
		t.Errorf("with nothing listening: %v", err)
	}
}
