package shell

import (
	"os/exec"
	"testing"
)

func TestANameStaysText(t *testing.T) {
	for _, name := range []string{"shop_web.1", "a b", "it's", "$(echo x)", "*", "a;b", "a\nb", "--help"} {
		if out, err := exec.CommandContext(t.Context(), "sh", "-c", Command("basename", name)).Output(); err != nil || string(out) != name+"\n" {
			t.Errorf("%q reaches the command as %q, %v", name, out, err)
		}
	}
}
