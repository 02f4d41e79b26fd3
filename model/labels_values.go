package model

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

const (
	// minCores is the kernel's least quota, 1 ms, in Docker's period of 100 ms.
	minCores Cores = 0.01
	// minMemory is Docker's own floor. It catches a forgotten unit.
	minMemory = 6 * MiB
	maxMemory = 1 << 20 * GiB
	// maxReplicas catches a slip of the finger.
	maxReplicas = 1000
)

func parseSwitch(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}

func parseClass(s string) (Class, error) {
	switch c := Class(strings.ToLower(s)); c {
	case Gold, Silver, Bronze, Batch:
		return c, nil
	}
	return Silver, errors.New("want gold, silver, bronze or batch")
}

func parsePlacement(s string) (bool, error) {
	if !strings.EqualFold(s, "auto") {
		return false, errors.New("want auto, or no such label")
	}
	return true, nil
}

func parseAllowed(l *Labels, s string) error {
	for word := range strings.FieldsSeq(strings.NewReplacer(",", " ", ";", " ").Replace(strings.ToLower(s))) {
		switch word {
		case "singleton":
			l.MoveSingleton = true
		case "mounts":
			l.MoveMounts = true
		case "no-healthcheck":
			l.MoveNoHealthCheck = true
		default:
			return errors.New("want singleton, mounts or no-healthcheck, with commas between several")
		}
	}
	return nil
}

func parsePort(s string) (Optional[int], error) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return Optional[int]{}, errors.New("want a port from 1 to 65535")
	}
	return Some(int(port)), nil
}

// parseReplicas refuses zero, since a service with no replica gets no request to show that it needs one.
func parseReplicas(s string) (Optional[int], error) {
	count, err := strconv.Atoi(s)
	if err != nil || count < 1 || count > maxReplicas {
		return Optional[int]{}, fmt.Errorf("want a whole number from 1 to %d", maxReplicas)
	}
	return Some(count), nil
}

func parseSLO(s string) (Optional[SLO], error) {
	percentile, target, explicit := strings.Cut(compact(s), "=")
	if !explicit {
		percentile, target = "p99", percentile
	}
	p, err := strconv.ParseFloat(strings.TrimPrefix(percentile, "p"), 64)
	if inRange := p >= 1 && p < 100; err != nil || !inRange || percentile[0] != 'p' {
		return Optional[SLO]{}, errors.New("want a percentile from p1 to below p100, as in p95=80ms")
	}
	d, err := time.ParseDuration(target)
	if err != nil || d <= 0 {
		return Optional[SLO]{}, badNumber(s, "a time with its unit, such as 200ms or p95=80ms")
	}
	return Some(SLO{Quantile: p / 100, Target: d}), nil
}

// ParseCores reads a CPU limit as a user types it.
func ParseCores(s string) (Optional[Cores], error) {
	n, err := strconv.ParseFloat(s, 64)
	if inRange := Cores(n) >= minCores && n <= maxCPUs; err != nil || !inRange {
		return Optional[Cores]{}, badNumber(s, "a number of cores from 0.01, such as 0.5 or 2")
	}
	return Some(Cores(n)), nil
}

// ParseMemory reads a memory limit as a user types it.
func ParseMemory(s string) (Optional[Bytes], error) {
	n, err := units.RAMInBytes(compact(s))
	if err != nil || Bytes(n) < minMemory || Bytes(n) > maxMemory {
		return Optional[Bytes]{}, badNumber(s, "a size from 6m with its unit, such as 64m or 1.5g")
	}
	return Some(Bytes(n)), nil
}

// ratePrefixes are tc's: decimal, or binary with an i.
var ratePrefixes = map[string]float64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

func parseBitrate(s string) (Limit[Bitrate], error) {
	rate, bits := compact(s), 1.0
	if number, ok := strings.CutSuffix(rate, "bps"); ok {
		rate, bits = number, 8 // to tc, bps is bytes per second
	} else if number, ok := strings.CutSuffix(rate, "bit"); ok {
		rate = number
	} else if strings.TrimRight(rate, "kmgti") != rate {
		bits = 0 // "20m" could be either
	}
	number := strings.TrimRight(rate, "kmgti")
	n, err := strconv.ParseFloat(number, 64)
	n *= bits * ratePrefixes[rate[len(number):]]
	if inRange := n >= 8e3 && n <= 1e12; err != nil || !inRange {
		return Limit[Bitrate]{}, badNumber(s, "a rate from 8kbit to 1tbit as tc spells it, such as 20mbit")
	}
	// The kernel keeps whole bytes per second.
	return LimitOf(Bitrate(n/8+0.5) * 8), nil
}

// compact folds the letter case and drops spaces, so that "200 MS" is "200ms".
func compact(s string) string { return strings.ToLower(strings.Join(strings.Fields(s), "")) }

func badNumber(s, want string) error {
	if strings.Contains(s, ",") {
		return fmt.Errorf("a comma is ambiguous: write decimals with a point and thousands with nothing; want %s", want)
	}
	return fmt.Errorf("want %s", want)
}
