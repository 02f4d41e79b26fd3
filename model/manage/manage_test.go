package manage

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
)

// labels reads "slo=1s class=gold", and leaves the keys as they are typed.
func labels(text string) model.RawLabels {
	raw := model.RawLabels{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		raw[key] = value
	}
	return raw
}

// full is labels with full keys.
func full(text string) model.RawLabels {
	raw := model.RawLabels{}
	for key, value := range labels(text) {
		raw[Key(key)] = value
	}
	return raw
}

func TestEdits(t *testing.T) {
	for _, c := range []struct{ held, set, unset, want, refusal string }{
		{want: "enable=true"},
		{set: "SLO=p95=80ms Trimtab.class=gold", want: "enable=true slo=p95=80ms class=gold"},
		{held: "enable=false slo=1s", set: "class=gold", want: "enable=true slo=1s class=gold"},
		{set: "enable=false slo=1s", want: "enable=false slo=1s"},
		{held: "enable=false slo=1s", unset: "slo", want: "enable=false"},
		{held: "enable=true slo=1s", unset: "trimtab.slo", set: "class=gold", want: "enable=true class=gold"},
		{held: "enable=false", unset: "enable"},
		{held: "enable=false", unset: "enable", set: "slo=1s", want: "slo=1s"},
		{set: "slo=1s trimtab.slo=2s", refusal: "twice"},
		{held: "slo=1s", set: "slo=2s", unset: "slo", refusal: "both"},
		{held: "slo=1s", unset: "sol", refusal: "was not set"},
	} {
		held := full(c.held)
		got, err := Edit{labels(c.set), strings.Fields(c.unset)}.Apply(held)
		if (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) || !maps.Equal(got, full(c.want)) {
			t.Errorf("%+v gives %v, %v", c, got, err)
		}
		if !maps.Equal(held, full(c.held)) {
			t.Errorf("%+v changed the held labels to %v", c, held)
		}
	}
}

func TestLabelsAreCheckedWithThoseTheyMergeWith(t *testing.T) {
	limited := model.Declared{Memory: model.LimitOf(256 * model.MiB)}
	for _, c := range []struct{ container, service, set, refusal string }{
		{set: "slo=150ms"},
		{set: "slo=150", refusal: "with its unit"},
		{set: "cpu-max=2", refusal: "did you mean trimtab.cpu.max"},
		{container: "cpu.max=1", set: "cpu.min=2", refusal: "above trimtab.cpu.max"},
		{container: "cpu.max=1", service: "cpu.max=4", set: "cpu.min=2"},
		{service: "cpu.min=2", set: "cpu.max=1", refusal: `its own label "trimtab.cpu.min"`},
		{set: "memory.max=128m", refusal: "below the declared limit"},
		{container: "slo=soon", set: "class=gold", refusal: `its own label "trimtab.slo"`},
		{container: "slo=soon", set: "slo=1s"},
	} {
		s := Service{Labels: full(c.service), Containers: []Container{{}, {full(c.container), limited}}}
		if err := s.Check(full(c.set)); (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v gives %v", c, err)
		}
	}
}

func TestDescribeNamesTheSourceThatWins(t *testing.T) {
	s := Service{Labels: full("class=gold slo=2s"), Containers: []Container{{Labels: labels("Trimtab.SLO=3s trimtab.cpu.max=2 trimtab.enable=true")}}}
	want := []Label{
		{"trimtab.class", "gold", FromService, ""},
		{"trimtab.cpu.max", "2", FromContainer, ""},
		{"trimtab.enable", "true", FromManage, ""},
		{"trimtab.slo", "1s", FromManage, "2s"},
	}
	if got := s.Describe(full("enable=true slo=1s")); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestUnmanagedOverridesOnlyWhatItMust(t *testing.T) {
	layer := rapid.Map(rapid.SampledFrom([]string{"", "enable=true", "enable=off", "enable=yes slo=soon", "slo=1s"}), full)
	rapid.Check(t, func(t *rapid.T) {
		s := Service{Labels: layer.Draw(t, "service")}
		for _, own := range rapid.SliceOfN(layer, 1, 3).Draw(t, "containers") {
			s.Containers = append(s.Containers, Container{Labels: own})
		}
		left := s.Unmanaged(layer.Draw(t, "held"))
		if s.Enabled(left) || len(left) > 0 && !s.Enabled(nil) {
			t.Fatalf("unmanage leaves %v", left)
		}
		// The service is then removed.
		if again := (Service{}).Unmanaged(left); !maps.Equal(again, left) {
			t.Fatalf("a second unmanage turns %v into %v", left, again)
		}
	})
}

func TestNewMemoryMaxIsWhateverComesIntoForce(t *testing.T) {
	for _, c := range []struct {
		own, held, next string
		wantMiB         model.Bytes
	}{
		{next: "enable=true memory.max=70m", wantMiB: 70},
		{next: "enable=false memory.max=70m"},
		{held: "enable=false memory.max=70m", next: "enable=true memory.max=70m", wantMiB: 70},
		{own: "memory.max=70m", next: "enable=true", wantMiB: 70},
		{own: "memory.max=70m", held: "enable=true memory.max=1g", next: "enable=true", wantMiB: 70},
		{own: "enable=true memory.max=70m slo=soon", next: "enable=true slo=1s", wantMiB: 70},
		{own: "enable=true memory.max=70m", next: "enable=true slo=1s"},
	} {
		if got := (Service{}).NewMemoryMax(Container{Labels: full(c.own)}, full(c.held), full(c.next)); got.Or(0) != c.wantMiB*model.MiB {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}

func TestSuggestedCommandsQuoteTheName(t *testing.T) {
	const name = "a_b; echo $HOME"
	for _, text := range []string{
		UndoOverride(name),
		NotFollowing(&model.ContainerReport{Service: name, Managed: true}, model.ModeEnforce, false),
		NotFollowing(&model.ContainerReport{Service: name}, model.ModeEnforce, true),
	} {
		if !strings.Contains(text, " '"+name+"'") {
			t.Errorf("the name is not quoted in %s", text)
		}
	}
}
