package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"trimtab/internal/cli"
)

const (
	trainLine   = "model train --data - --label late --out DIR/m.json"
	explainLine = "model explain --model DIR/m.json --data -"
)

// shellWithModel has learned that requests are late from a CPU use of 0.6.
func shellWithModel(t *testing.T) *shell {
	s := newShell(t)
	s.stdin = "cpu,memory,late\n"
	for i := range 120 {
		s.stdin += fmt.Sprintf("0.%d,%d,%t\n", i%10, i/10, i%10 >= 6)
	}
	s.expect(trainLine, 0, "100 trees from 120 rows, with late true in 48", "cpu, memory")
	return s
}

func (s *shell) predictions() (rows []cli.Prediction) {
	must(s.t, json.Unmarshal([]byte(s.expect(explainLine+" --format json", 0)), &rows))
	return rows
}

func TestModelExplainsEachRowByName(t *testing.T) {
	s := shellWithModel(t)
	if text := s.expect(explainLine, 0); strings.Count(text, "LINE") != 3 || strings.Count(text, "\n") != 120+3+2 {
		t.Errorf("120 rows read\n%s", text)
	}
	s.stdin = "Today\nhost;Memory;CPU\na;3;0,9\nb;;0,1\n"
	s.expect(explainLine+" --format json", 0, `"margin"`, `"base"`, `"contributions"`)
	rows := s.predictions()
	if len(rows) != 2 || rows[0].Line != 3 || rows[0].Probability < 0.9 || rows[0].Contributions["cpu"] < 2 || rows[1].Probability > 0.1 {
		t.Fatalf("got %+v", rows)
	}
	for _, row := range rows {
		if math.Abs(row.Base+row.Contributions["cpu"]+row.Contributions["memory"]-row.Margin) > 1e-9 {
			t.Errorf("%+v does not add up", row)
		}
	}
	s.stdin = "cpu,memory\n"
	s.expect(explainLine, 0, "no rows")
	if rows := s.predictions(); rows == nil || len(rows) > 0 {
		t.Errorf("no rows gave %v", rows)
	}
	s.stdin = "cpu\n1\n"
	s.expect(explainLine, 1, `no column is called "memory"`)
	s.expect("model explain --model - --data DIR/m.json", 1, "<stdin>: not XGBoost JSON")
}

func TestModelTakesOptionsFromEverySource(t *testing.T) {
	s := shellWithModel(t)
	must(t, os.WriteFile(filepath.Join(s.dir, "c.yaml"), []byte("trees: 7\ndecreasing: CPU\n"), 0o600))
	s.env["TRIMTAB_LABEL"] = "late"
	s.expect("model train --config DIR/c.yaml --data - --out DIR/m.json --ignore memory --format json", 0, `"trees": 7`)
	s.stdin = "cpu\n0.1\n0.9\n"
	if rows := s.predictions(); rows[1].Margin > rows[0].Margin {
		t.Errorf("the prediction rises with a decreasing feature: %+v", rows)
	}
}

func TestFailedTrainingKeepsTheOldModel(t *testing.T) {
	s := shellWithModel(t)
	path, good := filepath.Join(s.dir, "m.json"), s.stdin
	before, err := os.ReadFile(path)
	must(t, err)
	for _, c := range []struct {
		stdin, line string
		status      int
		says        string
	}{
		{good, "model", 2, "train, explain or export"},
		{good, "model trian", 2, `"trian"`},
		{good, "model train --data - --out DIR/m.json", 2, "needs --label"},
		{good, trainLine + " --trees 1.5", 2, "from 1 to 10000"},
		{good, trainLine + " --learning-rate NaN", 2, "from 0.001 to 1"},
		{good, trainLine + " --label slow", 1, "there are cpu, memory, late"},
		{good, trainLine + " --label memory", 1, "line 22: the label \"memory\" is 2"},
		{good, trainLine + " --increasing disk", 1, "--increasing: no column"},
		{good, trainLine + " --increasing cpu --decreasing cpu", 1, "both"},
		{good, trainLine + " --ignore cpu --ignore memory", 1, "0 features"},
		{good, trainLine + " --max-input-bytes 1k", 1, "raise --max-input-bytes"},
		{good, trainLine + " --data DIR/m.json", 1, "the data itself"},
		{good, trainLine + " --data DIR/missing.csv", 1, "missing.csv"},
		{good, trainLine + " --out DIR", 1, "not a file"},
		{good, trainLine + " --out DIR/missing/m.json", 1, "no such file"},
		{good + "1,2,\n", trainLine, 1, "line 122: the label \"late\" is missing"},
		{good + "1,2G,1\n", trainLine, 1, "--ignore"},
		{"x;late\n1.234;1\n", trainLine, 1, "--decimal"},
		{"x,late\n1,1\n", trainLine, 1, "both kinds"},
		{"x,late\n", trainLine, 1, "no rows"},
	} {
		s.stdin = c.stdin
		s.expect(c.line, c.status, c.says)
		if after, err := os.ReadFile(path); err != nil || string(after) != string(before) {
			t.Fatalf("%s changed the model (%v)", c.line, err)
		}
	}
}
