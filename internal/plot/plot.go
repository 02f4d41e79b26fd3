// Package plot draws bars and lines as SVG. A plotting library would put
// megabytes of fonts into a daemon that runs as root.
package plot

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The frame, in pixels. The legend is to its right.
const (
	left, top     = 70.0, 44.0
	width, height = 560.0, 280.0
)

var colours = []string{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000", "#999933", "#882255", "#888888"}

// Chart is series of values that are not negative.
type Chart struct {
	Title, Unit string
	// Labels are one for each group of bars, or are spread evenly under lines. Each may have two lines.
	Labels []string
	names  []string
	series [][]float64
}

// Add appends a value to a series.
func (c *Chart) Add(name string, value float64) {
	if !slices.Contains(c.names, name) {
		c.names, c.series = append(c.names, name), append(c.series, nil)
	}
	at := slices.Index(c.names, name)
	c.series[at] = append(c.series[at], value)
}

// Bars draws the nth value of each series in the nth group.
func (c *Chart) Bars() []byte {
	group := width / float64(len(c.Labels))
	bar := 0.8 * group / float64(len(c.series))
	return c.draw(func(i int) float64 { return left + group*(float64(i)+0.5) }, func(svg *bytes.Buffer, n int, y func(float64) float64) {
		for i, v := range c.series[n] {
			fmt.Fprintf(svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`,
				left+group*(float64(i)+0.1)+bar*float64(n), y(v), bar*0.9, y(0)-y(v), colour(n))
		}
	})
}

// Lines spreads each series over the whole width.
func (c *Chart) Lines() []byte {
	x := func(i, of int) float64 { return left + width*float64(i)/float64(max(of-1, 1)) }
	return c.draw(func(i int) float64 { return x(i, len(c.Labels)) }, func(svg *bytes.Buffer, n int, y func(float64) float64) {
		fmt.Fprintf(svg, `<polyline fill="none" stroke-width="1.5" stroke="%s" points="`, colour(n))
		for i, v := range c.series[n] {
			fmt.Fprintf(svg, "%.1f,%.1f ", x(i, len(c.series[n])), y(v))
		}
		svg.WriteString(`"/>`)
	})
}

func colour(n int) string { return colours[n%len(colours)] }

func (c *Chart) draw(labelAt func(int) float64, marks func(*bytes.Buffer, int, func(float64) float64)) []byte {
	svg := new(bytes.Buffer)
	text := func(x, y float64, anchor, s string) {
		fmt.Fprintf(svg, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(s))
	}
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 830 360" font-family="sans-serif" font-size="13"><rect width="830" height="360" fill="white"/>` + "\n")
	text(left, 24, "start", c.Title+" ("+c.Unit+")")

	most := slices.Max(append(slices.Concat(c.series...), 1e-3))
	step := math.Pow(10, math.Floor(math.Log10(most/2)))
	if most/step > 10 {
		step *= 5
	} else if most/step > 5 {
		step *= 2
	}
	ticks := math.Ceil(most / step)
	y := func(v float64) float64 { return top + height*(1-v/(ticks*step)) }
	for tick := range int(ticks) + 1 {
		v := float64(tick) * step
		fmt.Fprintf(svg, `<path d="M%g %.1fh%g" stroke="#ddd"/>`, left, y(v), width)
		text(left-8, y(v)+4, "end", fmt.Sprintf("%.6g", v))
	}
	for i, label := range c.Labels {
		for line, part := range strings.Split(label, "\n") {
			text(labelAt(i), top+height+17+14*float64(line), "middle", part)
		}
	}
	for n, name := range c.names {
		marks(svg, n, y)
		fmt.Fprintf(svg, `<rect x="%g" y="%g" width="12" height="12" fill="%s"/>`, left+width+20, top+20*float64(n), colour(n))
		text(left+width+38, top+20*float64(n)+11, "start", name)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
