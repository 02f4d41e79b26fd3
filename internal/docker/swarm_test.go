package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/swarm"

	"trimtab/model/placement"
)

func TestATaskIsWantedUntilSwarmStopsItOrItsJobEnds(t *testing.T) {
	for _, test := range []struct {
		desired, state swarm.TaskState
		want           bool
	}{
		{swarm.TaskStateRunning, swarm.TaskStateRunning, true},
		{swarm.TaskStateShutdown, swarm.TaskStateRunning, false},
		{swarm.TaskStateComplete, swarm.TaskStatePending, true},
		{swarm.TaskStateComplete, swarm.TaskStateRunning, true},
		{swarm.TaskStateComplete, swarm.TaskStateComplete, false},
		{swarm.TaskStateComplete, swarm.TaskStateFailed, false},
	} {
		if got := describeTask(&swarm.Task{DesiredState: test.desired, Status: swarm.TaskStatus{State: test.state}}); got.Wanted != test.want {
			t.Errorf("%+v is described as %+v", test, got)
		}
	}
}

// manager connects to an engine that answers each path with its JSON, and any other as Docker does for a missing object.
func manager(t *testing.T, answers map[string]string) *Engine {
	server := &httptest.Server{Listener: listenAsDocker(t), Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		w.Header().Set("Content-Type", "application/json")
		answer, known := answers[strings.TrimPrefix(r.URL.RequestURI(), "/v1.41")]
		if !known && r.URL.Path != "/_ping" {
			w.WriteHeader(http.StatusNotFound)
			answer = `{"message":"the object is gone"}`
		}
		fmt.Fprint(w, answer)
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return connect(t)
}

func TestAServiceIsUnstartedOnlyIfItShouldAlwaysRun(t *testing.T) {
	const replicated = `{"Replicated":{"Replicas":2}}`
	for name, test := range map[string]struct {
		mode, restarts   string
		running, desired int
		want             bool
	}{
		"no task runs":         {replicated, `null`, 0, 2, true},
		"the CLI's defaults":   {replicated, `{"Condition":"any","Delay":5000000000,"MaxAttempts":0}`, 0, 2, true},
		"one task runs":        {replicated, `null`, 1, 2, false},
		"scaled to zero":       {`{"Replicated":{"Replicas":0}}`, `null`, 0, 0, false},
		"global":               {`{"Global":{}}`, `null`, 0, 3, true},
		"a job":                {`{"ReplicatedJob":{}}`, `null`, 0, 1, false},
		"it runs once":         {replicated, `{"Condition":"on-failure"}`, 0, 2, false},
		"it runs once an hour": {replicated, `{"Delay":3600000000000}`, 0, 2, false},
	} {
		e := manager(t, map[string]string{"/services?status=true": fmt.Sprintf(
			`[{"Spec":{"Mode":%s,"TaskTemplate":{"ContainerSpec":{},"RestartPolicy":%s}},"ServiceStatus":{"RunningTasks":%d,"DesiredTasks":%d}}]`,
			test.mode, test.restarts, test.running, test.desired)})
		if got, err := e.Services(t.Context()); err != nil || got[0].Unstarted != test.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestATaskOnANodeThatIsDownDoesNotRun(t *testing.T) {
	for name, test := range map[string]struct {
		node    swarm.NodeState
		task    swarm.TaskState
		running int
		want    bool
	}{
		"its only task is lost":        {swarm.NodeStateDown, swarm.TaskStateRunning, 1, true},
		"the task has been replaced":   {swarm.NodeStateDown, swarm.TaskStateRunning, 2, false},
		"the task had already ended":   {swarm.NodeStateDown, swarm.TaskStateShutdown, 1, false},
		"the node is ready":            {swarm.NodeStateReady, swarm.TaskStateRunning, 1, false},
		"a new leader awaits the node": {swarm.NodeStateUnknown, swarm.TaskStateRunning, 1, false},
		"the counts are older":         {swarm.NodeStateDown, swarm.TaskStateRunning, 0, true},
	} {
		onNode := "/tasks?filters=" + url.QueryEscape(`{"node":{"n1":true}}`)
		e := manager(t, map[string]string{
			"/services?status=true": fmt.Sprintf(`[{"ID":"web","Spec":{"Mode":{"Replicated":{"Replicas":1}},"TaskTemplate":{"ContainerSpec":{}}},`+
				`"ServiceStatus":{"RunningTasks":%d,"DesiredTasks":1}}]`, test.running),
			"/nodes": fmt.Sprintf(`[{"ID":"n1","Status":{"State":%q}}]`, test.node),
			onNode:   fmt.Sprintf(`[{"ServiceID":"web","NodeID":"n1","Status":{"State":%q}}]`, test.task),
		})
		if got, err := e.SurveyServices(t.Context()); err != nil || got[0].Unstarted != test.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestWhatGoesBetweenTwoCalls(t *testing.T) {
	e := manager(t, map[string]string{"/services/web": `{"Spec":{"TaskTemplate":{}}}`})
	if s, err := e.Service(t.Context(), "web"); s != nil || err != nil {
		t.Errorf("a service that went before its tasks were listed is %+v, %v", s, err)
	}
	if err := e.updateService(t.Context(), &placement.Service{ID: "web"}, nil, "none"); !strings.Contains(fmt.Sprint(err), "the object is gone") {
		t.Errorf("a refused update gave %v, without the engine's reason", err)
	}
}
