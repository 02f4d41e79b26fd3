package route

import (
	"testing"

	"pgregory.net/rapid"
)

func TestATemplateKeepsNamesAndDropsIDs(t *testing.T) {
	for path, want := range map[string]string{
		"":                     "GET /",
		"/":                    "GET /",
		"//cart/":              "GET /cart",
		"/v2/users/7/orders":   "GET /v2/users/*/orders",
		"/oauth2/token":        "GET /oauth2/token",
		"/users/ann":           "GET /users/ann",
		"/static/app.3f9a.js":  "GET /static/*",
		"/a/b/c/d/e/f/g/h/i/j": "GET /a/b/c/d/e/f/g/h",
		"/orders/f47ac10b-58cc-4372-a567-0e02b2c3d479": "GET /orders/*",
		"/posts/a-title-that-goes-on-for-a-long-time":  "GET /posts/*",
	} {
		if got := Template("GET", path); got != want {
			t.Errorf("%q gives %q, want %q", path, got, want)
		}
	}
}

func TestATemplateIsShort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`(/?[a-z0-9é]{0,40}){0,20}`)
		if got := Template(text.Draw(t, "method"), text.Draw(t, "path")); len(got) > (maxSegments+1)*(maxSegment+1) {
			t.Fatalf("got %q", got)
		}
	})
}
