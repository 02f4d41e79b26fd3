package csvmodel

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"trimtab/internal/sheet"
	"trimtab/model/trees"
)

// Options are those of `trimtab model train`.
type Options struct {
	Data Input
	// Label is the column to predict, and Out the file to save the model in.
	Label, Out string
	// Ignore names columns to leave out. The other two name those with a monotonic constraint.
	Ignore, Increasing, Decreasing []string
	Trees                          trees.Options
}

// Training is the report of `trimtab model train`.
type Training struct {
	Model    string   `json:"model"`
	Label    string   `json:"label"`
	Features []string `json:"features"`
	Trees    int      `json:"trees"`
	Rows     int      `json:"rows"`
	Positive int      `json:"positive"`
}

// Train trains a model and saves it. If it fails, Options.Out is left as it was.
func Train(o Options) (*Training, error) {
	if err := mayHoldModel(o.Out, o.Data.Path); err != nil {
		return nil, err
	}
	table, err := o.Data.table(sheet.Request{Columns: []string{o.Label}, Others: true, Ignore: o.Ignore})
	if err != nil {
		return nil, err
	}
	data, err := labelled(table)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", inputName(o.Data.Path), err)
	}
	if o.Trees.Trends, err = o.trends(data.Features); err != nil {
		return nil, err
	}
	trained, err := trees.Train(data, o.Trees)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", inputName(o.Data.Path), err)
	}
	var saved bytes.Buffer
	if err = trained.Save(&saved); err == nil {
		err = replaceFile(o.Out, saved.Bytes())
	}
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", o.Out, err)
	}

	result := &Training{Model: o.Out, Label: table.Names[0], Features: data.Features, Trees: o.Trees.Trees, Rows: len(data.Rows)}
	for _, label := range data.Labels {
		if label {
			result.Positive++
		}
	}
	return result, nil
}

// labelled takes the labels from the first column.
func labelled(t sheet.Table) (trees.Data, error) {
	d := trees.Data{Features: t.Names[1:]}
	for i, row := range t.Rows {
		switch label := row[0]; {
		case math.IsNaN(float64(label)):
			return d, fmt.Errorf("line %d: the label %.80q is missing; fill it in, or remove the row", t.Lines[i], t.Names[0])
		case label != 0 && label != 1:
			return d, fmt.Errorf("line %d: the label %.80q is %v; want 0 or 1, or TRUE or FALSE", t.Lines[i], t.Names[0], label)
		}
		d.Rows, d.Labels = append(d.Rows, row[1:]), append(d.Labels, row[0] == 1)
	}
	return d, nil
}

func (o Options) trends(features []string) ([]trees.Trend, error) {
	trends := make([]trees.Trend, len(features))
	set := func(flag string, names []string, trend trees.Trend) error {
		for _, name := range names {
			at, err := sheet.Find(features, name)
			if err != nil {
				return fmt.Errorf("%s: %w", flag, err)
			}
			if trends[at] == -trend {
				return fmt.Errorf("%.80q cannot be both --increasing and --decreasing", name)
			}
			trends[at] = trend
		}
		return nil
	}
	return trends, errors.Join(set("--increasing", o.Increasing, trees.Increasing), set("--decreasing", o.Decreasing, trees.Decreasing))
}

// mayHoldModel finds a wrong --out before the training, not after it.
func mayHoldModel(out, data string) error {
	existing, _ := os.Stat(out)
	source, _ := os.Stat(data)
	switch {
	case out == "-" || existing != nil && !existing.Mode().IsRegular():
		return fmt.Errorf("--out %s is not a file; give the name of one", out)
	case os.SameFile(existing, source):
		return fmt.Errorf("--out %s is the data itself; give another file", out)
	}
	if _, err := os.Stat(filepath.Dir(out)); err != nil {
		return fmt.Errorf("--out %s: %w", out, err)
	}
	return nil
}

// replaceFile leaves either the old content or the new, whatever happens. It
// writes through a link, and keeps the old file's permissions.
func replaceFile(path string, data []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.OpenFile(filepath.Join(filepath.Dir(path), ".trimtab-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	old, err := os.Stat(path)
	if err == nil {
		err = file.Chmod(old.Mode().Perm())
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	_, unwritten := file.Write(data)
	if err := cmp.Or(err, unwritten, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
