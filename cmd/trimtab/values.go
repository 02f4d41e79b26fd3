package main

import (
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/cpu"
	"trimtab/model/vmlp"
)

// option is a flag that checks its value as it is set, so that a bad one gets
// the same words from the command line, a variable and the config file.
type option[T any] struct {
	target *T
	kind   string
	text   string
	parse  func(string) (T, error)
}

func (o *option[T]) Type() string { return o.kind }

func (o *option[T]) String() string { return o.text }

// ListSeparator lets the config file give the value as a YAML list, unless it is empty.
func (o *option[T]) ListSeparator() string {
	if o.kind == "list" || reflect.TypeFor[T]().Kind() == reflect.Slice {
		return ","
	}
	return ""
}

func (o *option[T]) Set(text string) error {
	value, err := o.parse(text)
	if err == nil {
		*o.target, o.text = value, text
	}
	return err
}

// newOption starts the target at initial, unless that is empty.
func newOption[T any](target *T, kind, initial string, parse func(string) (T, error)) pflag.Value {
	o := &option[T]{target: target, kind: kind, parse: parse}
	if initial != "" {
		if err := o.Set(initial); err != nil {
			panic(fmt.Sprintf("the default %q is no %s: %v", initial, kind, err))
		}
	}
	return o
}

func choice[T ~string](target *T, initial string, choices ...string) pflag.Value {
	return newOption(target, strings.Join(choices, "|"), initial, func(text string) (T, error) {
		if text = strings.ToLower(text); !slices.Contains(choices, text) {
			return "", fmt.Errorf("want %s or %s", strings.Join(choices[:len(choices)-1], ", "), choices[len(choices)-1])
		}
		return T(text), nil
	})
}

func count(target *int, initial int) pflag.Value {
	return newOption(target, "number", strconv.Itoa(initial), func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 {
			return 0, errors.New("want a whole number from 1, in digits only")
		}
		return n, nil
	})
}

func countUpTo(target *int, initial, most int) pflag.Value {
	return newOption(target, "number", strconv.Itoa(initial), func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 || n > most {
			return 0, fmt.Errorf("want a whole number from 1 to %d, in digits only", most)
		}
		return n, nil
	})
}

func size(target *model.Bytes, initial model.Bytes) pflag.Value {
	return newOption(target, "size", strings.ReplaceAll(initial.String(), " ", ""), func(text string) (model.Bytes, error) {
		n, err := units.RAMInBytes(text)
		if err != nil || model.Bytes(n) < model.KiB || model.Bytes(n) > model.GiB {
			return 0, errors.New("want a size from 1k to 1g, such as 16m")
		}
		return model.Bytes(n), nil
	})
}

func duration(target *time.Duration, initial string) pflag.Value {
	return newOption(target, "time", initial, api.ParseDuration)
}

func durationIn(target *time.Duration, initial string, least, most time.Duration) pflag.Value {
	return newOption(target, "time", initial, func(text string) (time.Duration, error) {
		d, err := api.ParseDuration(text)
		if err != nil || d < least || d > most {
			return 0, fmt.Errorf("want a time from %gs to %gs, with its unit", least.Seconds(), most.Seconds())
		}
		return d, nil
	})
}

// list is a flag that may be repeated, or hold several values.
func list[T any](target *[]T, kind string, parse func(string) (T, error)) pflag.Value {
	return newOption(target, kind, "", func(text string) ([]T, error) {
		values := *target
		for item := range items(text) {
			value, err := parse(item)
			if err != nil {
				return nil, err
			}
			values = append(values, value)
		}
		return values, nil
	})
}

func items(list string) iter.Seq[string] {
	return strings.FieldsSeq(strings.NewReplacer(",", " ", ";", " ").Replace(list))
}

func number(target *float64, initial string, least, most float64) pflag.Value {
	return newOption(target, "number", initial, func(text string) (float64, error) {
		if n, err := strconv.ParseFloat(text, 64); err == nil && n >= least && n <= most {
			return n, nil
		}
		return 0, fmt.Errorf("want a number from %.7g to %.7g, with a decimal point if any", least, most)
	})
}

// between takes a number in a range. Its default is the target's present value.
func between[T int | float64](target *T, low, high T) pflag.Value {
	return newOption(target, "number", fmt.Sprint(*target), func(text string) (T, error) {
		v, err := strconv.ParseFloat(text, 64)
		if err != nil || float64(T(v)) != v || T(v) < low || T(v) > high {
			return 0, fmt.Errorf("want a number from %.7g to %.7g, such as %v", float64(low), float64(high), *target)
		}
		return T(v), nil
	})
}

// columns adds to the list each time that the flag is given.
func columns(target *[]string) pflag.Value {
	return newOption(target, "columns", "", func(text string) ([]string, error) {
		return append(*target, strings.FieldsFunc(text, func(r rune) bool { return r == ',' })...), nil
	})
}

func objective(text string) (model.Optional[model.SLO], error) {
	labels, faults := model.ParseLabels(model.OwnLabels(map[string]string{"trimtab.slo": text}), model.Declared{})
	if len(faults) > 0 || !labels.SLO.Known() {
		return labels.SLO, errors.New("want a time with its unit, such as 200ms or p95=80ms")
	}
	return labels.SLO, nil
}

func mechanisms(target *[]vmlp.Mechanism) pflag.Value {
	return newOption(target, "mechanisms", "", func(text string) ([]vmlp.Mechanism, error) {
		named := *target
		for name := range items(strings.ToLower(text)) {
			switch m := vmlp.Mechanism(name); {
			case name == "all":
				named = append(named, vmlp.Mechanisms()...)
			case slices.Contains(vmlp.Mechanisms(), m):
				named = append(named, m)
			default:
				return nil, errors.New("want reorder, timelines, delay-slot, stretch or all")
			}
		}
		return named, nil
	})
}

func cpuAblation(text string) (without cpu.Ablation, _ error) {
	for _, name := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		switch model.Rule(name) {
		case model.RuleStretch:
			without.Stretch = true
		case model.RuleDelaySlot:
			without.DelaySlot = true
		default:
			return without, errors.New("want stretch, delay-slot, or both with a comma between")
		}
	}
	return without, nil
}
