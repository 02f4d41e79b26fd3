package coordinator

import (
	"strings"
	"testing"

	"trimtab/model/placement"
)

func TestAHaltIsStoredAndNamesItsRemedy(t *testing.T) {
	if problems := halted(placement.Log{}); problems != nil {
		t.Errorf("with no halt: %v", problems)
	}
	text, errEncode := (&shared{Moves: placement.Log{Halted: "shop_web"}}).encode()
	stored, err := decodeShared(text)
	problems := halted(stored.Moves)
	if errEncode != nil || err != nil || len(problems) != 1 {
		t.Fatalf("got %v (%v, %v)", problems, errEncode, err)
	}
	for _, word := range []string{"shop_web", "docker service update --force", "trimtab plan --apply"} {
		if !strings.Contains(problems[0].Message, word) {
			t.Errorf("%q lacks %q", problems[0].Message, word)
		}
	}
}
