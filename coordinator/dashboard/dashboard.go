// Package dashboard holds the pages that show the API in a browser. They are plain
// modules with no build step, they only read, and they hold no data themselves.
package dashboard

import (
	"embed"
	"net/http"
)

//go:embed static
var files embed.FS

// policy lets a page run and fetch only what this daemon serves. With trusted types
// required and no policy for them, a browser refuses to turn any string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the page at / and its parts under /static/.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		name := r.URL.Path
		if name == "/" {
			name = "/static/index.html"
		}
		http.ServeFileFS(w, r, files, name)
	})
}
