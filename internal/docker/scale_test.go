package docker

import (
	"encoding/json"
	"strings"
	"testing"

	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/replicas"
)

func TestScalingKeepsTheFingerprintAndEveryOtherField(t *testing.T) {
	for name, spec := range specs {
		before, err := (&rawService{Spec: json.RawMessage(spec)}).describe()
		if err != nil {
			t.Fatal(err)
		}
		// The count that is replaced is an operator's, and not the declared one.
		scaled, err := edit(json.RawMessage(spec)).withCount(5, model.Some(replicas.Mark{Declared: 1, Count: 5, Replaced: 2}))
		if err != nil || strings.Count(string(scaled), "Future") != strings.Count(spec, "Future") || strings.Contains(string(scaled), "Placement") != (name == "full") {
			t.Errorf("%s became %s (%v)", spec, scaled, err)
		}
		for _, present := range []json.RawMessage{scaled, overridden(t, string(scaled), placement.AddReplica)} {
			after, err := (&rawService{Spec: present, PreviousSpec: json.RawMessage(spec)}).describe()
			if err != nil || after.Replicas != 5 || after.Fingerprint != before.Fingerprint || after.Release != before.Release || after.Rollback {
				t.Errorf("%s is described as %+v (%v)", present, after, err)
			}
		}
		theirs := strings.Replace(string(scaled), `"Replicas":5`, `"Replicas":7`, 1)
		if after, err := (&rawService{Spec: json.RawMessage(theirs), PreviousSpec: scaled}).describe(); err != nil || after.Replicas != 7 || !after.Rollback {
			t.Errorf("an operator's scale is described as %+v (%v)", after, err)
		}
	}
}
