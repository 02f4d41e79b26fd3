package compose

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"trimtab/internal/term"
	"trimtab/model"
)

func TestLabelsYAMLKeepsAnyNameAndValue(t *testing.T) {
	odd := rapid.SampledFrom([]string{"web", "no", "on", "null", "1e3", "0x1f", "<<", "a: b", "#x", "*", "- a", "a\nb", "$HOME", `"`, "\u202eweb", "a\u00a0b", "\x1b[2J"})
	text := rapid.OneOf(odd, rapid.StringN(1, 40, -1))
	rapid.Check(t, func(t *rapid.T) {
		name, value, swarm := text.Draw(t, "name"), text.Draw(t, "value"), rapid.Bool().Draw(t, "swarm")
		printed := LabelsYAML(name, swarm, model.RawLabels{"trimtab.trace-name": value})
		if term.Plain(printed) != strings.ReplaceAll(printed, "\n", " ") {
			t.Fatalf("%q is not safe for a terminal", printed)
		}
		var file struct {
			Services map[string]struct {
				Labels map[string]string
				Deploy struct{ Labels map[string]string }
			}
		}
		err := yaml.Unmarshal([]byte(printed), &file)
		labels := file.Services[name].Labels
		if swarm {
			labels = file.Services[name].Deploy.Labels
		}
		if err != nil || labels["trimtab.trace-name"] != strings.ReplaceAll(value, "$", "$$") {
			t.Fatalf("%s reads as %+v, %v", printed, file, err)
		}
	})
}

func TestLabelsYAMLQuotesWhatOldComposeTakesForABoolean(t *testing.T) {
	const want = "services:\n  \"no\":\n    labels:\n      trimtab.enable: \"true\"\n"
	if got := LabelsYAML("no", false, model.RawLabels{"trimtab.enable": "true"}); got != want {
		t.Errorf("got %s", got)
	}
}
