package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/internal/gossip"
	"trimtab/model/placement"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestDoctorFindsWhatAClusterLacks(t *testing.T) {
	agent := func(node, key string) api.Member {
		return api.Member{Node: node, Role: "agent", Address: "192.0.2.1:7382", Keys: []string{key}}
	}
	one := []api.Member{agent("a", "k"), {Node: "a", Role: "coordinator", Keys: []string{"k"}}}
	manager := placement.Node{Hostname: "a", Role: "manager", Active: true}
	for want, test := range map[string]struct {
		acting  string
		members []api.Member
		other   placement.Node
	}{
		"":                         {"a", one, placement.Node{Hostname: "drained"}},
		"none acts":                {"", one, manager},
		"none reports from b":      {"a", one, placement.Node{Hostname: "b", Active: true}},
		"none is on the manager b": {"a", one, placement.Node{Hostname: "b", Role: "manager", Addr: "192.0.2.1", Active: true}},

		"members have different keys: k, new": {"a", append(one, agent("b", "new")), manager},
	} {
		var f findings
		f.members(api.Status{Cluster: &api.Cluster{Acting: test.acting, Members: test.members}}, swarmView{nodes: []placement.Node{manager, test.other}})
		if got := f.troubles(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	var f findings
	key := filepath.Join(t.TempDir(), "key")
	f.key(key)
	must(t, os.WriteFile(key, []byte(gossip.NewKey()), 0o600))
	f.key(key)
	must(t, os.Chmod(key, 0o644))
	f.key(key)
	if got := f.troubles(); len(f) != 3 || !strings.HasPrefix(got, "a cluster needs "+key+"other users can read") {
		t.Errorf("got %q", got)
	}
}

func (f findings) troubles() (details string) {
	for _, finding := range f {
		if finding.Level != "ok" {
			details += finding.Detail
		}
	}
	return details
}
