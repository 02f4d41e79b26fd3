package model

// ProblemCode is the stable name of a kind of problem.
type ProblemCode string

// Problems of one container.
const (
	ProblemBadLabel       ProblemCode = "bad-label"
	ProblemCPUCeiling     ProblemCode = "cpu-ceiling"
	ProblemMemoryCeiling  ProblemCode = "memory-ceiling"
	ProblemHostCPU        ProblemCode = "host-cpu-full"
	ProblemHostMemory     ProblemCode = "host-memory-full"
	ProblemOOMKill        ProblemCode = "oom-kill"
	ProblemRestartLoop    ProblemCode = "restart-loop"
	ProblemDown           ProblemCode = "down"
	ProblemLeak           ProblemCode = "suspected-leak"
	ProblemOutgrown       ProblemCode = "outgrown"
	ProblemPinOutOfRange  ProblemCode = "pin-out-of-range"
	ProblemThrottled      ProblemCode = "throttled"
	ProblemIOPressure     ProblemCode = "io-pressure"
	ProblemWriteFailed    ProblemCode = "write-failed"
	ProblemJournalRebuilt ProblemCode = "journal-rebuilt"
	ProblemDockerRecord   ProblemCode = "docker-record"
	ProblemNoSamples      ProblemCode = "no-samples"
)

// Problems of a service, which the coordinator finds.
const (
	ProblemErrors        ProblemCode = "errors"
	ProblemSLOUnmeasured ProblemCode = "slo-unmeasured"
	ProblemReplicas      ProblemCode = "needs-replicas"
)

// Problems of a host, or of one container on it.
const (
	ProblemUnsupported     ProblemCode = "unsupported"
	ProblemCannotEnforce   ProblemCode = "cannot-enforce"
	ProblemEngine          ProblemCode = "engine-unreachable"
	ProblemState           ProblemCode = "state-file"
	ProblemListener        ProblemCode = "listener"
	ProblemPackets         ProblemCode = "cannot-time-packets"
	ProblemReadingsDropped ProblemCode = "readings-dropped"
	ProblemStalePolicy     ProblemCode = "stale-policy"
)

// Problem is a lasting fault that `trimtab status` lists.
type Problem struct {
	Code ProblemCode `json:"code"`
	// Message names the cause and, where there is one, the remedy.
	Message string `json:"message"`
}

// Cause returns the shortage that the problem is evidence of.
func (p Problem) Cause() Cause {
	switch p.Code {
	case ProblemCPUCeiling, ProblemHostCPU, ProblemThrottled:
		return CauseCPU
	case ProblemMemoryCeiling, ProblemHostMemory, ProblemOOMKill, ProblemLeak, ProblemOutgrown:
		return CauseMemory
	default:
		return CauseNone
	}
}
