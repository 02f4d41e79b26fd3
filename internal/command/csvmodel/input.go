// Package csvmodel trains gradient-boosted trees on a CSV file, and loads them again with
// the rows to explain. It does the file handling for model/trees.
package csvmodel

import (
	"errors"
	"fmt"
	"io"
	"os"

	"trimtab/internal/sheet"
	"trimtab/model"
	"trimtab/model/trees"
)

// Input says how to read a CSV file.
type Input struct {
	// Path is a file's name, or "-" for Stdin.
	Path    string
	Stdin   io.Reader
	Decimal sheet.Decimal
	// MaxBytes bounds the CSV file, and a model's file too.
	MaxBytes model.Bytes
}

// Load reads a saved model, and the columns of the CSV file that are its features.
func Load(path string, in Input) (*trees.Model, sheet.Table, error) {
	saved, err := in.read(path)
	if err != nil {
		return nil, sheet.Table{}, err
	}
	m, err := trees.Load(saved)
	if err != nil {
		return nil, sheet.Table{}, fmt.Errorf("%s: %w", inputName(path), err)
	}
	table, err := in.table(sheet.Request{Columns: m.Features()})
	return m, table, err
}

func inputName(path string) string {
	if path == "-" {
		return "<stdin>"
	}
	return path
}

func (in Input) read(path string) ([]byte, error) {
	input := in.Stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	data, err := io.ReadAll(io.LimitReader(input, int64(in.MaxBytes)+1))
	if model.Bytes(len(data)) > in.MaxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %v; raise --max-input-bytes", inputName(path), in.MaxBytes)
	}
	return data, err
}

func (in Input) table(want sheet.Request) (sheet.Table, error) {
	data, err := in.read(in.Path)
	if err != nil {
		return sheet.Table{}, err
	}
	want.Decimal = in.Decimal
	table, err := sheet.Parse(data, want)
	switch {
	case err == nil:
		return table, nil
	case errors.Is(err, sheet.ErrAmbiguous):
		err = fmt.Errorf("%w; give --decimal point or --decimal comma", err)
	case errors.Is(err, sheet.ErrNotNumber) && want.Others:
		err = fmt.Errorf("%w; write it with no unit, empty the cell, or leave the column out with --ignore", err)
	case errors.Is(err, sheet.ErrNotNumber):
		err = fmt.Errorf("%w; write it with no unit, or empty the cell", err)
	}
	return table, fmt.Errorf("%s: %w", inputName(in.Path), err)
}
