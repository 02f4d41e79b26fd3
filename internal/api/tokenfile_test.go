package api

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestATokenIsReadAsEditorsSaveIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	for text, want := range map[string]string{
		"abc\r\n": "abc", "\uFEFFabc\n": "abc", "\xff\xfea\x00b\x00c\x00\n\x00": "abc",
		"a c": "", "\n": "", "\uFEFF" + strings.Repeat("a", maxTokenBytes+1): "",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadToken(path); got != want || (err == nil) != (want != "") {
			t.Errorf("%.20q: got %.20q, %v", text, got, err)
		}
	}
}
