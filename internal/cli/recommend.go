package cli

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/command/recommend"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/advice"
)

// Recommendation writes what frees hardware, then the other suggestions, and last the advised limits with the reason for each.
func Recommendation(p *term.Page, r recommend.Result) {
	if len(r.Services) == 0 {
		p.Line("No containers are running, so there is nothing to advise on.")
		return
	}
	if r.Consolidation != nil {
		writeSpareNodes(p, *r.Consolidation)
		p.Line("`trimtab plan --consolidate` shows the plan, and what holds each node.")
	}
	writeWarnings(p, r.Warnings)
	writeSuggestions(p, r.Recommendation)
	p.Gap()
	writeAdvisedLimits(p, r.Services)
	if p.Gap(); !slices.ContainsFunc(r.Services, func(s advice.Service) bool { return s.Confidence != advice.None }) {
		p.Line("Advice starts once a service has been watched for a minute.")
		return
	}
	writeAdviceReasons(p, r.Services)
	p.Gap()
	if slices.ContainsFunc(r.Services, func(s advice.Service) bool { return !s.MayCutMemory() }) {
		p.Line("A service that was watched for under a day may not have shown its daily peak.")
	}
	if r.Saved != (api.Saved{}) {
		p.Line("In all, the declared limits of CPU %s, and those of memory %s. A lower limit frees no hardware, since it is only a ceiling.",
			savedWords(r.Saved.CPU), savedWords(r.Saved.Memory))
	}
	p.Line("`trimtab recommend --format compose` writes the table as an override file.")
}

func writeAdvisedLimits(p *term.Page, services []advice.Service) {
	rows := [][]string{{"SERVICE", "REPLICAS", "CPU LIMIT", "RESERVE", "MEMORY LIMIT", "RESERVE", "SUGGESTED SLO", "CONFIDENCE", "WATCHED"}}
	for _, s := range services {
		rows = append(rows, []string{s.Service, strconv.Itoa(s.Replicas),
			changeCell(s.CPU.Declared, s.CPU.Limit), reservationCell(s.CPU.Reserved, s.CPU.Reservation),
			changeCell(s.Memory.Declared, s.Memory.Limit), reservationCell(s.Memory.Reserved, s.Memory.Reservation),
			s.SLO.Label.Or(unknown), string(s.Confidence), watched(s)})
	}
	p.Table("", rows, "SUGGESTED SLO", "REPLICAS", "CONFIDENCE", "RESERVE")
}

func writeAdviceReasons(p *term.Page, services []advice.Service) {
	var rows [][]string
	for _, s := range services {
		if s.Confidence != advice.None {
			rows = append(rows, []string{s.Service, "cpu", s.CPU.Reason}, []string{"", "memory", s.Memory.Reason})
		}
	}
	p.Table("", rows)
}

// reservationCell shows the declared reservation too, if there is one.
func reservationCell[T model.Quantity](declared, advised model.Optional[T]) string {
	if had := declared.Or(0); had > 0 {
		return changeCell(model.LimitOf(had), model.LimitOf(advised.Or(had)))
	}
	return amountCell(advised)
}

func changeCell[T model.Quantity](from, to model.Limit[T]) string {
	if to == from {
		return limitCell(from)
	}
	return limitCell(from) + " → " + limitCell(to)
}

func savedWords[T model.Quantity](saved T) string {
	switch {
	case float64(saved) >= 0.005:
		return "fall by " + saved.String()
	case float64(saved) <= -0.005:
		return "rise by " + (-saved).String()
	}
	return "stay the same"
}

// roughly rounds down, so that it never claims a day that is not whole.
func roughly(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%d days", int(d.Hours()/24))
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d h", int(d.Hours()))
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d min", int(d.Minutes()))
	}
	return fmt.Sprintf("%d s", int(d.Seconds()))
}
