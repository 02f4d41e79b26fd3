// Package diagram writes directed graphs in Mermaid or Graphviz DOT. It escapes every label,
// so that a name from a span is never read as syntax.
package diagram

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"trimtab/internal/term"
)

// Language is a notation for graphs.
type Language string

// The languages.
const (
	Mermaid Language = "mermaid"
	DOT     Language = "dot"
)

// Style is how an edge is drawn.
type Style int

// The styles.
const (
	Solid Style = iota
	Bold
	Dashed
)

// Graph is a directed graph that is being written. Its ids must be letters and digits; its labels may be any text.
type Graph struct {
	notation
	text strings.Builder
}

// New starts an empty graph.
func New(language Language) *Graph {
	if language == DOT {
		return &Graph{notation: dot}
	}
	return &Graph{notation: mermaid}
}

// Group draws a box around the nodes that fill adds.
func (g *Graph) Group(id, label string, fill func()) {
	fmt.Fprintf(&g.text, g.beginGroup, id, g.label(label))
	fill()
	g.text.WriteString(g.endGroup)
}

// Node adds a node whose label has some lines.
func (g *Graph) Node(id string, lines ...string) { fmt.Fprintf(&g.text, g.node, id, g.label(lines...)) }

// Edge adds an arrow between two nodes.
func (g *Graph) Edge(from, to string, style Style, label string) {
	fmt.Fprintf(&g.text, g.edges[style], from, to, g.label(label))
}

func (g *Graph) String() string { return g.begin + g.text.String() + g.end }

// notation is a language for graphs, as format strings.
type notation struct {
	begin, end           string
	beginGroup, endGroup string // takes an id and a label
	node                 string // takes an id and a label
	// edges has a format for each Style, which takes two ids and a label.
	edges [3]string
	// entity takes a character's number, and keeps a name from being read as syntax.
	entity, newline string
	// bare reports whether a character that is no letter or digit needs no entity.
	bare func(before string, r rune, after string) bool
}

var mermaid = notation{
	begin: "flowchart LR\n", beginGroup: "  subgraph %s[\"%s\"]\n", endGroup: "  end\n", node: "    %s[\"%s\"]\n",
	edges:  [...]string{Solid: "    %[1]s -->|\"%[3]s\"| %[2]s\n", Bold: "    %[1]s ==>|\"%[3]s\"| %[2]s\n", Dashed: "    %[1]s -.->|\"%[3]s\"| %[2]s\n"},
	entity: "#%d;", newline: "<br>", bare: bareInMermaid,
}

// bareInMermaid allows for Mermaid 11 reading any label as Markdown, and for its
// lexer finding "direction TB" even in quotes.
func bareInMermaid(before string, r rune, after string) bool {
	switch r {
	case '/', ',':
		return true
	case ' ':
		return !strings.HasSuffix(before, "direction")
	case '-', '_', '.':
		last, _ := utf8.DecodeLastRuneInString(before)
		next, _ := utf8.DecodeRuneInString(after)
		return alphanumeric(last) && alphanumeric(next) && !strings.HasSuffix(strings.ToLower(before), "www")
	}
	return false
}

func alphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

var dot = notation{
	begin: "digraph requests {\n  rankdir=LR\n  node [shape=box]\n", end: "}\n",
	beginGroup: "  subgraph cluster_%s {\n    label=\"%s\"\n", endGroup: "  }\n", node: "    %s [label=\"%s\"]\n",
	edges:  [...]string{Solid: "    %s -> %s [label=\"%s\"]\n", Bold: "    %s -> %s [label=\"%s\" penwidth=3]\n", Dashed: "    %s -> %s [label=\"%s\" style=dashed]\n"},
	entity: "&#%d;", newline: `\n`,
	// Graphviz 2 turns the entity of an emoji into invalid UTF-8.
	bare: func(_ string, r rune, _ string) bool {
		return r > unicode.MaxASCII || strings.ContainsRune(" -_./,", r)
	},
}

func (n notation) label(lines ...string) string {
	var b strings.Builder
	for i, line := range lines {
		if i > 0 {
			b.WriteString(n.newline)
		}
		line = term.Plain(line)
		for at, r := range line {
			switch {
			case r == '\\': // Graphviz would read it as an escape even as an entity
				b.WriteRune('∖')
			case alphanumeric(r) || n.bare(line[:at], r, line[at+utf8.RuneLen(r):]):
				b.WriteRune(r)
			default:
				fmt.Fprintf(&b, n.entity, r)
			}
		}
	}
	return b.String()
}
