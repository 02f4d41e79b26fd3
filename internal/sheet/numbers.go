package sheet

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Decimal is the mark before a number's fraction.
type Decimal string

// The decimal marks.
const (
	Point Decimal = "point"
	Comma Decimal = "comma"
)

var (
	// ErrAmbiguous is a number such as 1,234, when no cell shows the mark. Request.Decimal settles it.
	ErrAmbiguous = errors.New("could have a decimal mark or a thousands separator")
	// ErrNotNumber is a cell that holds text.
	ErrNotNumber = errors.New("is not a plain number")
)

var (
	typography = strings.NewReplacer("\u2212", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2019", " ", "'", " ")
	swapMarks  = strings.NewReplacer(".", ",", ",", ".")
	ungroup    = strings.NewReplacer(",", "", " ", "")
	// grouped also takes the Indian 12,34,567.
	grouped = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(,\d{2})*([, ]\d{3})+(\.\d*)?$`)
)

type cell struct {
	line         int
	column, text string
}

func (c cell) String() string {
	return fmt.Sprintf("line %d, column %.80q: %.40q", c.line, c.column, c.text)
}

// numbers reads the cells of one file, which all have the same decimal mark.
type numbers struct {
	given          Decimal
	commaSeparated bool
	// point and comma are the first cells that can be read only with that mark.
	point, comma cell
	// open are the cells such as 1.234, which wait for another to show the mark.
	open []openCell
	// doubt is the first of them that cannot be left as read with a point.
	doubt cell
}

type openCell struct {
	value     *float32
	withComma float32
}

// read parses one cell into value. If the cell is ambiguous, settle may change the value later.
func (n *numbers) read(value *float32, c cell) error {
	if v, ok := word(c.text); ok {
		*value = v
		return nil
	}
	text := typography.Replace(c.text)
	withPoint, isPoint := parse(text)
	withComma, isComma := withPoint, isPoint
	if strings.ContainsAny(text, ".,") {
		withComma, isComma = parse(swapMarks.Replace(text))
	}
	if !isPoint && !isComma {
		return fmt.Errorf("%v %w", c, ErrNotNumber)
	}
	isPoint, isComma = isPoint && n.given != Comma, isComma && n.given != Point

	*value = withPoint
	switch {
	case !isPoint && !isComma:
		return fmt.Errorf("%v is not a number with a decimal %s", c, n.given)
	case !isComma:
		n.point.keepFirst(c)
	case !isPoint:
		*value = withComma
		n.comma.keepFirst(c)
	case withPoint != withComma:
		n.open = append(n.open, openCell{value, withComma})
		// In a comma-separated file, 1.234 is always a fraction.
		if !n.commaSeparated || strings.Contains(text, ",") {
			n.doubt.keepFirst(c)
		}
	}
	if math.IsInf(float64(*value), 0) {
		return fmt.Errorf("%v is past the limit of %.1e", c, math.MaxFloat32)
	}
	return nil
}

func (c *cell) keepFirst(next cell) {
	if c.line == 0 {
		*c = next
	}
}

func (n *numbers) settle() error {
	switch point, comma := n.point.line > 0, n.comma.line > 0; {
	case point && comma:
		return fmt.Errorf("%v has a decimal point, but %v has a decimal comma; use one of them", n.point, n.comma)
	case comma:
		for _, c := range n.open {
			*c.value = c.withComma
		}
	case !point && n.doubt.line > 0:
		return fmt.Errorf("%v %w", n.doubt, ErrAmbiguous)
	}
	return nil
}

func word(text string) (float32, bool) {
	switch strings.ToLower(text) {
	case "", "na", "n/a", "#n/a", "nan", "null", "none":
		return float32(math.NaN()), true
	case "true", "yes":
		return 1, true
	case "false", "no":
		return 0, true
	}
	return 0, false
}

// parse reads a number with a decimal point. One too large comes back infinite.
func parse(text string) (float32, bool) {
	if strings.ContainsAny(text, ", ") {
		if !grouped.MatchString(text) {
			return 0, false
		}
		text = ungroup.Replace(text)
	}
	if strings.Trim(text, "0123456789+-.eE") != "" {
		return 0, false // Go would also take Inf and 0x1p4
	}
	// XGBoost also rounds to float64 and then to float32, so this gives the same value.
	v, err := strconv.ParseFloat(text, 64)
	return float32(v), err == nil || errors.Is(err, strconv.ErrRange)
}
