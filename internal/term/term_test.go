package term

import (
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestWidthCountsWhatATerminalShows(t *testing.T) {
	for text, want := range map[string]int{"web": 3, "注文": 4, "ｗ": 2, "e\u0301": 1, "🚀": 2, "❤\ufe0f": 2, "→█│": 3} {
		if got := Width(text); got != want {
			t.Errorf("%q takes %d columns, want %d", text, got, want)
		}
	}
}

func TestLayout(t *testing.T) {
	long := strings.Repeat("n", 70)
	for name, c := range map[string]struct {
		write func(*Page)
		want  string
	}{
		"wide characters line up": {
			func(p *Page) { p.Table("", [][]string{{"NAME", "CPU"}, {"注文注文", "1"}, {"web", "2"}}) },
			"NAME      CPU\n注文注文  1\nweb       2\n",
		},
		"a command stays on one line": {
			func(p *Page) { p.Line("  %s run `trimtab resume web` now", long[:60]) },
			"  " + long[:60] + " run\n    `trimtab resume web` now\n",
		},
		"only the optional columns that do not fit are left out": {
			func(p *Page) { p.Table("", [][]string{{"NAME", "A", "B", "C"}, {long, "111", "222", "333"}}, "B", "A") },
			"NAME" + spaces(68) + "A    C\n" + long + "  111  333\n(--wide adds B)\n",
		},
		"a long name has a line of its own": {
			func(p *Page) {
				p.Table("", [][]string{{"NAME", "STATE", "CPU"}, {long, "managed", "0.25"}, {"web", "watched", "1"}})
			},
			"NAME  STATE    CPU\n" + long + "\n      managed  0.25\nweb   watched  1\n",
		},
		"the last column wraps": {
			func(p *Page) { p.Table("", [][]string{{"Reason", long + " and more"}}) },
			"Reason  " + long + "\n        and more\n",
		},
		"a wide page keeps everything on its line": {
			func(p *Page) {
				p.Wide = true
				p.Table("", [][]string{{"NAME", "A"}, {long, long}}, "A")
				p.Line("%s %[1]s", long)
			},
			"NAME" + spaces(68) + "A\n" + long + "  " + long + "\n" + long + " " + long + "\n",
		},
	} {
		var p Page
		c.write(&p)
		if p.String() != c.want {
			t.Errorf("%s: got\n%swant\n%s", name, &p, c.want)
		}
	}
}

func TestAnyTextFitsAndNoneIsLost(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "web", " ", "  ", "`", "注文", "e\u0301", "🚀", strings.Repeat("x", 30), strings.Repeat("文", 45)})
	text := rapid.Map(rapid.SliceOfN(pieces, 0, 12), func(parts []string) string { return strings.Join(parts, "") })
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), "") }
	rapid.Check(t, func(t *rapid.T) {
		rows, sentence := rapid.SliceOfN(rapid.SliceOfN(text, 1, 16), 0, 5).Draw(t, "rows"), text.Draw(t, "sentence")
		var p Page
		p.Table("  ", rows)
		p.Line("%s", sentence)
		var all strings.Builder
		for _, row := range rows {
			all.WriteString(strings.Join(row, ""))
		}
		if squeeze(p.String()) != squeeze(all.String()+sentence) {
			t.Fatalf("text was lost:\n%s", &p)
		}
		for line := range strings.SplitSeq(p.String(), "\n") {
			if Width(line) > Columns {
				t.Fatalf("%q takes %d columns", line, Width(line))
			}
		}
	})
}

func TestAWrappedCommandMeansTheSameToAShell(t *testing.T) {
	name := strings.Repeat("long name ", 6)
	var p Page
	p.Command("    ", `printf '%s|' manage '`+name+`'\''s' slo=200ms class=batch`)
	out, err := exec.CommandContext(t.Context(), "sh", "-c", p.String()).Output()
	if want := "manage|" + name + "'s|slo=200ms|class=batch|"; err != nil || string(out) != want || strings.Count(p.String(), "\n") != 3 {
		t.Errorf("%sprints %q, %v", &p, out, err)
	}
}
