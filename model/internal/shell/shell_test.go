package shell

import (
	"os/exec"
	"testing"
)

func TestAShellPassesAnyNameOnAsItIs(t *testing.T) {
	for name, want := range map[string]string{
		"shop_api.1": "shop_api.1|", "a b": "a b|", "it's": "it's|", "$(echo x) `echo y`; *": "$(echo x) `echo y`; *|", "~": "~|", "注文": "注文|", "--wide": "--|--wide|",
	} {
		line := Command(`printf '%s|'`, name)
		if out, err := exec.CommandContext(t.Context(), "sh", "-c", line).Output(); err != nil || string(out) != want {
			t.Errorf("%s prints %q, %v", line, out, err)
		}
	}
}
