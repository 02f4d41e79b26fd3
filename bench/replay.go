package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// resultsDir holds the raw measurements behind the benchmark page.
const resultsDir = "bench/results"

// A replayer is a benchmark whose report follows from its raw measurements alone.
type replayer interface {
	replay(measurements json.RawMessage) (report, error)
}

func (*capacity) replay(m json.RawMessage) (report, error)      { return reportOn(m, capacityReport) }
func (*capacityShift) replay(m json.RawMessage) (report, error) { return reportOn(m, shiftReport) }
func (*crowded) replay(m json.RawMessage) (report, error)       { return reportOn(m, crowdedReport) }
func (*diagnosis) replay(m json.RawMessage) (report, error)     { return reportOn(m, diagnosisReport) }
func (*harmless) replay(m json.RawMessage) (report, error)      { return reportOn(m, harmlessReport) }
func (placing) replay(m json.RawMessage) (report, error)        { return reportOn(m, placingReport) }
func (*relief) replay(m json.RawMessage) (report, error)        { return reportOn(m, reliefReport) }
func (*scaling) replay(m json.RawMessage) (report, error)       { return reportOn(m, scalingReport) }

func (proxying) replay(m json.RawMessage) (report, error)   { return reportOn(m, proxyReport) }
func (*overload) replay(m json.RawMessage) (report, error)  { return reportOn(m, overloadReport) }
func (*shortLong) replay(m json.RawMessage) (report, error) { return reportOn(m, shortLongReport) }

func reportOn[Raw any](measurements json.RawMessage, build func(Raw) report) (report, error) {
	var raw Raw
	if err := json.Unmarshal(measurements, &raw); err != nil {
		return report{}, err
	}
	return build(raw), nil
}

// replayFrom makes a benchmark's report again, from the file that it saved in dir.
func replayFrom(dir string, b benchmark) (report, error) {
	r, can := b.(replayer)
	if !can {
		return report{}, fmt.Errorf("%s cannot be replayed; run it again", b.name())
	}
	data, err := os.ReadFile(filepath.Join(dir, b.name()+".json"))
	if err != nil {
		return report{}, err
	}
	var saved struct {
		Version      int
		Measurements json.RawMessage
	}
	if err := json.Unmarshal(data, &saved); err != nil || saved.Version != rawVersion {
		return report{}, errors.Join(fmt.Errorf("the saved results of %s are not of version %d", b.name(), rawVersion), err)
	}
	return r.replay(saved.Measurements)
}

func replayAll(benchmarks []benchmark, page, dir string) error {
	for _, b := range benchmarks {
		r, err := replayFrom(dir, b)
		if err != nil {
			return err
		}
		fmt.Print(r.markdown(b.name()))
		if page == "" {
			continue
		}
		if err := r.publish(page, b.name()); err != nil {
			return err
		}
	}
	return nil
}
