// Package cli formats what commands print: tables and sentences for a terminal, JSON for
// scripts, and CSV. It calls no daemon and reads no file.
//
// Most functions write one result on a term.Page, and are passed to Print, which chooses
// between them and JSON. Those named Print… make that choice themselves.
package cli

import (
	"encoding/json"
	"fmt"
	"io"

	"trimtab/internal/term"
)

// Format is the form of a command's output.
type Format string

// The formats. Only `trimtab recommend` has Compose.
const (
	Text    Format = "text"
	JSON    Format = "json"
	Compose Format = "compose"
)

// Output is where a command prints, and in what form.
type Output struct {
	io.Writer
	Format Format
	// Wide lets text be wider than term.Columns.
	Wide bool
}

// Print prints a value as JSON, or as the text that write makes of it.
func Print[Value any](out Output, value Value, write func(*term.Page, Value)) error {
	if out.Format == JSON {
		return PrintJSON(out, value)
	}
	p := term.Page{Wide: out.Wide}
	write(&p, value)
	return printText(out, p.String())
}

// PrintJSON prints a value as indented JSON.
func PrintJSON[Value any](w io.Writer, value Value) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return fmt.Errorf("encode the report: %w", err)
	}
	return printText(w, string(data)+"\n")
}

// Render returns the text that write makes of a value, with nothing wrapped or left out.
func Render[Value any](value Value, write func(*term.Page, Value)) string {
	p := term.Page{Wide: true}
	write(&p, value)
	return p.String()
}

func printText(w io.Writer, text string) error {
	if _, err := io.WriteString(w, text); err != nil {
		return fmt.Errorf("print the report: %w", err)
	}
	return nil
}
