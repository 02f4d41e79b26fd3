package diagram

import (
	"testing"
)

func TestGraphLabelsAreNeverSyntax(t *testing.T) {
	for _, c := range []struct{ name, mermaid, dot string }{
		{"ts-user_db /v1.2, é", "ts-user_db /v1.2, é", "ts-user_db /v1.2, é"},
		{"__init__", "#95;#95;init#95;#95;", "__init__"},
		{"- item", "#45; item", "- item"},
		{"1. first", "1#46; first", "1. first"},
		{"www.example.org", "www#46;example.org", "www.example.org"},
		{"redirection TB", "redirection#32;TB", "redirection TB"},
		{"`*a*`", "#96;#42;a#42;#96;", "&#96;&#42;a&#42;&#96;"},
		{"%%{&}", "#37;#37;#123;#38;#125;", "&#37;&#37;&#123;&#38;&#125;"},
		{"😀\xff", "#128512;#65533;", "😀\ufffd"},
	} {
		if m, d := mermaid.label(c.name), dot.label(c.name); m != c.mermaid || d != c.dot {
			t.Errorf("%q: got %q and %q", c.name, m, d)
		}
	}
}
