package cli

import (
	"fmt"
	"strconv"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/advice"
)

// Recommendation writes the advised limits, and the reason for each.
func Recommendation(p *term.Page, r api.Recommendation) {
	if len(r.Services) == 0 {
		p.Line("No containers are running, so there is nothing to advise on.")
		return
	}
	rows := [][]string{{"SERVICE", "REPLICAS", "CPU LIMIT", "RESERVE", "MEMORY LIMIT", "RESERVE", "SUGGESTED SLO", "CONFIDENCE", "WATCHED"}}
	var reasons [][]string
	for _, s := range r.Services {
		rows = append(rows, []string{s.Service, strconv.Itoa(s.Replicas),
			changeCell(s.CPU.Declared, s.CPU.Limit), amountCell(s.CPU.Reservation),
			changeCell(s.Memory.Declared, s.Memory.Limit), amountCell(s.Memory.Reservation),
			s.SLO.Label.Or(unknown), string(s.Confidence), roughly(time.Duration(s.WatchedSeconds) * time.Second)})
		if s.Confidence != advice.None {
			reasons = append(reasons, []string{s.Service, "cpu", s.CPU.Reason}, []string{"", "memory", s.Memory.Reason})
		}
		if label, suggested := s.SLO.Label.Get(); suggested {
			reasons = append(reasons, []string{"", "slo", s.SLO.Reason + "; consider the label trimtab.slo=" + label})
		}
	}
	p.Table("", rows, "REPLICAS", "WATCHED", "RESERVE")
	if p.Gap(); len(reasons) == 0 {
		p.Line("Advice starts once a service has been watched for a minute.")
		return
	}
	p.Table("", reasons)
	p.Gap()
	p.Line("In all, the declared limits of CPU %s, and those of memory %s.", savedWords(r.Saved.CPU), savedWords(r.Saved.Memory))
	p.Line("`trimtab recommend --format compose` writes this as an override file.")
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
