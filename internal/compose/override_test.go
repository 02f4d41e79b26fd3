package compose

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"trimtab/model"
	"trimtab/model/advice"
)

func advised(project, name string) advice.Service {
	return advice.Service{
		Service: strings.TrimPrefix(project+"_"+name, "_"), ShortName: name, Confidence: advice.Medium, WatchedSeconds: 86400,
		CPU:    advice.Resource[model.Cores]{Limit: model.LimitOf[model.Cores](0.47), Reservation: model.Some[model.Cores](0.2), Reason: "needs\nmore: x"},
		Memory: advice.Resource[model.Bytes]{Limit: model.LimitOf(135 * model.MiB), Reservation: model.Some(100 * model.MiB)},
	}
}

func overrideOf(base, project string, all ...advice.Service) (string, error) {
	b, err := ReadBase(piped(base))
	if err != nil {
		return "", err
	}
	text, err := b.Override(project, all)
	return string(text), err
}

func TestOverrideSpellsLimitsAsItsBaseDoes(t *testing.T) {
	const (
		short = "cpus: 0.47, mem_limit: 135m, mem_reservation: 100m"
		held  = `reservations: {cpus: "0.2", memory: 100m}`
		long  = `deploy: {resources: {limits: {cpus: "0.47", memory: 135m}, ` + held + "}}"
	)
	for _, tc := range []struct{ top, base, wantTop, want string }{
		{"", "", "", long},
		{"version: 3.10,", "deploy: {resources: {limits: {cpus: '2'}}}", "version: '3.10',", long},
		{"version: '2.4',", "", "version: '2.4',", short},
		{"", "mem_limit: 1g", "", short},
		{"", "pids_limit: 10", "", short},
		{"", "extends: limited", "", short},
		{"", "extends: limited, mem_limit: !reset null", "", long},
		{"x-a: &a {cpus: 2},", "<<: *a", "", short},
		{"", "cpus: 2, deploy: {resources: {limits: {cpus: '2'}, reservations: {memory: 1g}}}", "", short + ", " + long},
		{"", "cpus: 2, deploy: {resources: {reservations: {devices: []}}}", "", short + ", deploy: {resources: {" + held + "}}"},
		{"", "mem_limit: 1g, memswap_limit: 1100m", "", short + ", memswap_limit: 211m"},
		{"", "mem_limit: 1g, memswap_limit: -1", "", short},
		{"", "cpu_quota: 50000, cpu_period: 50000", "", "cpu_quota: 23500, mem_limit: 135m, mem_reservation: 100m"},
	} {
		// The name would be a boolean to a YAML 1.1 reader, unless quoted.
		text, err := overrideOf("{"+tc.top+"services: {'no': {"+tc.base+"}, stopped: {}, limited: {mem_limit: 1g}}}", "shop", advised("shop", "no"), advised("shop", "orphan"), advised("", "no"))
		var got, want any
		if err == nil {
			err = yaml.Unmarshal([]byte(text), &got)
		}
		if err := yaml.Unmarshal([]byte("{"+tc.wantTop+"services: {'no': {"+tc.want+"}}}"), &want); err != nil {
			t.Fatal(err)
		}
		if err != nil || !reflect.DeepEqual(got, want) || strings.Contains(text, " no:") {
			t.Errorf("over %s%s: %v\n%s\nwant %v", tc.top, tc.base, err, text, want)
		}
	}
}

func TestOverrideCutsNoMemoryOfItsBaseInTheFirstDay(t *testing.T) {
	young := advised("shop", "web")
	young.WatchedSeconds, young.Memory.Reservation = 86399, model.Optional[model.Bytes]{}
	for base, sets := range map[string]bool{"mem_limit: 1g": false, "cpus: 1": false, "mem_limit: 100m": true} {
		if text, err := overrideOf("services: {web: {"+base+"}}", "shop", young); err != nil || strings.Contains(text, "135m") != sets {
			t.Errorf("over %s: %v\n%s", base, err, text)
		}
	}
}

func TestOverrideFindsItsProjectOrSaysWhyNot(t *testing.T) {
	shop, blog, early := advised("shop", "web"), advised("my_blog", "web"), advised("shop", "web")
	early.Confidence = advice.None
	for _, tc := range []struct {
		base, project string
		running       []advice.Service
		want          string
	}{
		{"services: {web: }", "", []advice.Service{blog, advised("shop", "db")}, `give --project, one of ["my_blog"]`},
		{"services: {web: }", "", []advice.Service{blog, advised("compose", "web")}, `recommends for "compose"`}, // this directory
		{"services: {web: {memswap_limit: $SWAP}}", "shop", []advice.Service{shop}, "$SWAP is not set"},
		{"services: {web: }", "", []advice.Service{blog, shop}, `give --project, one of ["my_blog" "shop"]`},
		{"services: {web: }", "shop", []advice.Service{blog, shop}, `recommends for "shop"`},
		{"name: shop\nservices: {web: }", "", []advice.Service{blog, shop}, `recommends for "shop"`},
		{"name: shop\nservices: {web: }", "", []advice.Service{blog}, `no project or stack "shop" runs`},
		{"services: {web: }", "", []advice.Service{advised("", "web")}, "no service of <stdin> is running"},
		{"services: {web: }", "shop", []advice.Service{early}, "watched for a minute"},
		{"services: {web: {extends: {file: $DIR/a.yml, service: a}}}", "shop", []advice.Service{shop}, "$DIR is not set"},
		{"services: {web: , db: {cpus: $UNSET, labels: wrong}}", "shop", []advice.Service{shop}, `recommends for "shop"`},
		{"include: [oci://127.0.0.1:1/a]\nservices: {web: }", "shop", []advice.Service{shop}, `leaves out the services that "<stdin>:1" includes`},
		{"web: {image: a}", "shop", []advice.Service{shop}, "\nweb:\n  cpu_quota: 47000\n  mem_limit: 135m\n<nil>"},
		{"services: [web]", "", []advice.Service{shop}, "want lines of"},
	} {
		if got := fmt.Sprint(overrideOf(tc.base, tc.project, tc.running...)); !strings.Contains(got, tc.want) {
			t.Errorf("%q gives %q, want %q", tc.base, got, tc.want)
		}
	}
}
