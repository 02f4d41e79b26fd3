package api

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// ParseDuration reads a time above zero, in a flag or a query. It also takes days, which Go's own syntax lacks.
func ParseDuration(text string) (time.Duration, error) {
	const day, longest = 24 * time.Hour, 3650
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	d, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		if days, bad := strconv.ParseFloat(number, 64); bad == nil && days > 0 && days <= longest {
			d, err = time.Duration(days*float64(day)), nil
		}
	}
	if err != nil || d <= 0 || d > longest*day {
		return 0, errors.New("want a time above zero with its unit, such as 90s, 2h or 7d")
	}
	return d, nil
}
