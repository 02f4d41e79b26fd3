package route

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"trimtab/model"
)

const (
	// Unqueued is the class of requests that skip the queue and do not count towards the concurrency limit, such as long polls.
	Unqueued   = "unqueued"
	maxClasses = 64
	maxRules   = 1000
)

// Classes are the request classes and their weights, in the order in which the round robin visits them.
type Classes struct {
	Names   []string
	Weights []float64
}

var (
	className   = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)
	spacedEqual = regexp.MustCompile(`[ \t]*=[ \t]*`)
	// itemStart finds each "CLASS=" of a list. A rule may contain spaces, so a space alone does not end an item.
	itemStart = regexp.MustCompile(`(?:^|[,;\s]+)([^\s,;=/]+)=`)
)

// items splits "a=x, b=y z" into its names and values.
func items(text string) (pairs [][2]string, ok bool) {
	text = spacedEqual.ReplaceAllString(strings.Trim(text, ",; \t\r\n"), "=")
	starts := itemStart.FindAllStringSubmatchIndex(text, -1)
	for i, at := range starts {
		end := len(text)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		pairs = append(pairs, [2]string{strings.ToLower(text[at[2]:at[3]]), text[at[1]:end]})
	}
	return pairs, text == "" || len(starts) > 0 && starts[0][0] == 0
}

// ParseClasses reads a list such as "gold=5,silver=3,bronze=2".
func ParseClasses(text string) (c Classes, err error) {
	pairs, ok := items(text)
	if !ok || len(pairs) == 0 || len(pairs) > maxClasses {
		return c, fmt.Errorf("want 1 to %d classes with their weights, as in gold=5,silver=3,bronze=2", maxClasses)
	}
	for _, p := range pairs {
		weight, err := strconv.Atoi(p[1])
		switch {
		case !className.MatchString(p[0]) || p[0] == Unqueued:
			return Classes{}, fmt.Errorf("%.40q cannot name a class; want a short word of letters and digits, other than %s", p[0], Unqueued)
		case slices.Contains(c.Names, p[0]):
			return Classes{}, fmt.Errorf("class %s is given twice", p[0])
		case err != nil || weight < 1 || weight > 1000:
			return Classes{}, fmt.Errorf("the weight of %s must be a whole number from 1 to 1000", p[0])
		}
		c.Names, c.Weights = append(c.Names, p[0]), append(c.Weights, float64(weight))
	}
	return c, nil
}

// Of returns the default class of a service's requests: that of its label if that is listed, or else the last.
func (c Classes) Of(label model.Class) string {
	if slices.Contains(c.Names, string(label)) {
		return string(label)
	}
	return c.Names[len(c.Names)-1]
}

// Rule gives a class to the requests for a path and those beneath it. An empty method or host fits any.
type Rule struct{ Class, Method, Host, Path string }

// Rules are tried in order.
type Rules []Rule

// ParseRules reads a list such as "gold=POST shop.example/checkout, bronze=/search".
func ParseRules(text string) (rules Rules, err error) {
	const want = "want CLASS=[METHOD ][HOST]/PATH, as in gold=/checkout"
	pairs, ok := items(text)
	if !ok {
		return nil, errors.New(want)
	}
	if len(pairs) > maxRules {
		return nil, fmt.Errorf("the limit is %d rules", maxRules)
	}
	for _, p := range pairs {
		r, words := Rule{Class: p[0]}, strings.Fields(p[1])
		if len(words) == 2 && !strings.Contains(words[0], "/") {
			r.Method, words = strings.ToUpper(words[0]), words[1:]
		}
		if len(words) != 1 {
			return nil, fmt.Errorf("%.80q: %s", p[1], want)
		}
		host, path, rooted := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(words[0], "https://"), "http://"), "/")
		if path = strings.TrimRight(path, "/*"); !rooted || strings.ContainsAny(host+path, "*?,{%") {
			return nil, fmt.Errorf("%.80q: %s; a rule covers all beneath its path, and has no wildcard, query or escape", p[1], want)
		}
		r.Host, r.Path = HostOf(host), strings.TrimSuffix("/"+path, "/")
		rules = append(rules, r)
	}
	return rules, nil
}

// Check returns an error if a rule names an unknown class.
func (rs Rules) Check(c Classes) error {
	for _, r := range rs {
		if r.Class != Unqueued && !slices.Contains(c.Names, r.Class) {
			return fmt.Errorf("a route has the class %.40q; want %s or %s", r.Class, strings.Join(c.Names, ", "), Unqueued)
		}
	}
	return nil
}

// Class returns the class of the first rule that matches, or "". A path such as /checkout/../search,
// which a service may resolve to another, gets the last class.
func (rs Rules) Class(c Classes, method, host, path string) string {
	if len(rs) > 0 && slices.ContainsFunc([]string{"/..", "/./", "//", `\`, ";"}, func(trick string) bool { return strings.Contains(path, trick) }) {
		return c.Names[len(c.Names)-1]
	}
	for _, r := range rs {
		// Many services ignore letter case, and answer HEAD as they do GET.
		n := len(r.Path)
		under := len(path) >= n && strings.EqualFold(path[:n], r.Path) && (len(path) == n || path[n] == '/')
		if under && (r.Method == "" || strings.EqualFold(r.Method, method) || r.Method+" "+method == "GET HEAD") && (r.Host == "" || r.Host == host) {
			return r.Class
		}
	}
	return ""
}
