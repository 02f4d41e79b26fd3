package model

import "time"

// RunState says whether a container runs.
type RunState string

// The run states.
const (
	StateRunning RunState = "running"
	// StateRestarting is a container that has exited, and that Docker will start again.
	StateRestarting RunState = "restarting"
	// StateDown is a container that has failed, and that Docker has not started again.
	StateDown RunState = "down"
	// StateUnhealthy is a container that runs, but fails its health check. Reports list it as running, with the problem "down".
	StateUnhealthy RunState = "unhealthy"
	// StateStopped is a container that ended in good order, and is listed only for a recent OOM kill.
	StateStopped RunState = "stopped"
)

// StoppedContainer is the last state of a container that should be running.
type StoppedContainer struct {
	ContainerReport
	State RunState `json:"state"`
	// Exited is when its last run ended.
	Exited time.Time `json:"exited"`
}

// OOMKills sums up the processes of one service that the kernel has killed for lack of memory.
type OOMKills struct {
	Service string `json:"service"`
	// Count only rises, for as long as the agent remembers the service.
	Count int64 `json:"count"`
	// Last is when the latest kill happened, by the agent's clock.
	Last time.Time `json:"last"`
	// Limit is the container's own limit that caused the latest kill, so the service needs more
	// than that. It is unknown if the container had none, or if the host or a parent cgroup ran out.
	Limit Optional[Bytes] `json:"limit"`
}
