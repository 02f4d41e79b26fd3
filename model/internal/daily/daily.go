// Package daily keeps daily memory peaks. An agent sizes limits by 8 days of them, and a coordinator advises by 14.
package daily

import (
	"slices"
	"time"

	"trimtab/model"
)

// Peak is one day's highest use. It is stored as JSON.
type Peak struct {
	Day           time.Time   `json:"day"`
	WorkingSet    model.Bytes `json:"working_set"`
	Unreclaimable model.Bytes `json:"unreclaimable"`
}

// Raise takes in a reading, or another day's peak.
func (p *Peak) Raise(workingSet, unreclaimable model.Bytes) {
	p.WorkingSet, p.Unreclaimable = max(p.WorkingSet, workingSet), max(p.Unreclaimable, unreclaimable)
}

// record points to a Peak, or to a struct that embeds one.
type record[T any] interface {
	*T
	peak() *Peak
}

func (p *Peak) peak() *Peak { return p }

// Today returns the record of the present day in UTC, adding it if need be and keeping at most keep days. Only days with samples
// push older ones out, since a week without an agent is no evidence that the peak has passed.
func Today[T any, R record[T]](days *[]T, now time.Time, keep int) *T {
	today := now.UTC().Truncate(24 * time.Hour)
	if n := len(*days); n == 0 || today.After(R(&(*days)[n-1]).peak().Day) {
		var fresh T
		R(&fresh).peak().Day = today
		*days = append(slices.Delete(*days, 0, max(n+1-keep, 0)), fresh)
	}
	return &(*days)[len(*days)-1]
}

// Highest returns the highest use in any of the days.
func Highest[T any, R record[T]](days []T) (highest Peak) {
	for i := range days {
		p := R(&days[i]).peak()
		highest.Raise(p.WorkingSet, p.Unreclaimable)
	}
	return highest
}
