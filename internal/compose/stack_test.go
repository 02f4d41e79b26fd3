package compose

import (
	"reflect"
	"strings"
	"testing"

	"trimtab/model"
	"trimtab/model/placement"
)

func specsOf(text string) (Stack, []placement.Spec, error) {
	base, err := ReadStack(piped(text))
	if err != nil {
		return base, nil, err
	}
	specs, err := base.Specs("shop")
	return base, specs, err
}

func TestAStackFileIsPlaced(t *testing.T) {
	base, got, err := specsOf(`version: "3.8"
services:
  web:
    ports: ["81:81", {published: 80, target: 8080, mode: host}]
    volumes: [/srv:/srv, shared:/shared]
    deploy:
      replicas: ${WEB:-3}
      resources: {limits: {cpus: "1", memory: 1g}, reservations: {cpus: 0.5}}
      placement: {constraints: [node.role == worker], max_replicas_per_node: 2, preferences: [spread: node.labels.zone]}
  db: {volumes: [{type: volume, source: data, target: /data}]}
  debug: {profiles: [debug]}
  logs: {deploy: {mode: global}}
volumes:
  data:
  shared: {driver_opts: {type: nfs}}
`)
	want := []placement.Spec{
		{Name: "shop_web", Replicas: 3, Reserved: placement.Resources{CPU: 0.5}, Limits: placement.Resources{CPU: 1, Memory: model.GiB}, Rules: placement.Rules{
			Constraints: []string{"node.role == worker"}, Spread: []string{"node.labels.zone"}, MaxPerNode: 2, HostPorts: []string{"80/tcp"},
		}},
		{Name: "shop_db", Replicas: 1, Storage: placement.LocalVolume},
		{Name: "shop_logs", Replicas: 1, Fixed: "its mode is global"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}

	text, err := base.Placed("shop", placement.Initial{Services: []placement.Assignment{
		{Service: "shop_web", Constraints: []string{"node.id!=x"}, Reason: "on a\nservices: {evil: {}}"}, {Service: "shop_db"},
	}})
	if _, placed, again := specsOf(string(text)); err != nil || again != nil || len(placed) != 1 || placed[0].Rules.Constraints[0] != "node.id!=x" {
		t.Errorf("got %s, %v, %v", text, err, again)
	}
}

func TestWhatAPlacementCannotDoWithout(t *testing.T) {
	for deploy, want := range map[string]string{
		"{replicas: many}":                              "<stdin>:2: replicas",
		`{replicas: "${SIZE}"}`:                         "${SIZE} is not set",
		"{placement: {constraints: node.role==worker}}": `want lines of "- value"`,
	} {
		if _, _, err := specsOf("services:\n  web: {deploy: " + deploy + "}\n"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", deploy, err, want)
		}
	}
}

func TestAStacksFilesAreMerged(t *testing.T) {
	in := inTree(t, tree{
		"stack.yml":   "services:\n  web: {extends: {file: lib/web.yml, service: web}, ports: ['${UNSET:?}:80'], volumes: ['${UNSET}/srv:/srv']}",
		"lib/web.yml": "services:\n  web: {volumes: [data:/data], deploy: {replicas: 2, placement: {constraints: [node.role==worker]}}}",
		"prod.yml":    "include: [lib/db.yml]\nservices:\n  web: {volumes: [/nfs:/data], deploy: {replicas: 5, placement: {constraints: [node.labels.a==b]}}}",
		"lib/db.yml":  "services:\n  db: {volumes: ['data:/data:ro'], profiles: [state]}\nvolumes: {data: }",
		".env":        "COMPOSE_PROFILES=debug,state",
	}, "stack.yml", "prod.yml")
	stack, err := ReadStack(in)
	if err != nil {
		t.Fatal(err)
	}
	want := []placement.Spec{
		{Name: "shop_web", Replicas: 5, Rules: placement.Rules{Constraints: []string{"node.role==worker", "node.labels.a==b"}}},
		{Name: "shop_db", Replicas: 1, Storage: placement.LocalVolume},
	}
	if got, err := stack.Specs("shop"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
