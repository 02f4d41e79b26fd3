package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"trimtab/model/trees"
)

// xgboostArm times only what treesRun does, once the data is in memory and the library warm.
const xgboostArm = `
import json, sys, time, numpy, xgboost
split = json.load(sys.stdin)
train, test = (numpy.array(split[part]["Rows"], dtype=numpy.float32) for part in ("Train", "Test"))
labels = numpy.array(split["Train"]["Labels"], dtype=numpy.float32)
settings = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": 6, "eta": 0.3, "nthread": 1}
xgboost.train(settings, xgboost.DMatrix(train, labels, nthread=1), 2)
test = xgboost.DMatrix(test, nthread=1)
began = time.process_time()
booster = xgboost.train(settings, xgboost.DMatrix(train, labels, nthread=1), 100)
trained = time.process_time()
shap = booster.predict(test, pred_contribs=True)
explained = time.process_time()
json.dump({"Training": trained - began, "Explaining": explained - trained, "SHAP": shap.tolist(),
           "Model": booster.save_raw("json").decode(), "Version": xgboost.__version__}, sys.stdout)
`

// The autoscaler paper's features.
var (
	latencyFeatures             = []string{"cpu_limit", "cpu_usage", "cpu_share", "ram_limit", "ram_usage", "ram_share"}
	cpuFeatures, memoryFeatures = []int{0, 1, 2}, []int{3, 4, 5}
)

// boosting sets model/trees beside XGBoost, on the autoscaler paper's data.
type boosting struct{}

type latencySplit struct {
	name        string
	Train, Test trees.Data
}

type treesRun struct {
	// Training and Explaining are seconds of CPU.
	Training   float64   `json:"training"`
	Explaining float64   `json:"explaining"`
	Score      confusion `json:"score"`
}

type treesPair struct {
	Ours    treesRun `json:"ours"`
	XGBoost treesRun `json:"xgboost"`
	Version string   `json:"xgboost_version"`
	// Difference is the largest between the two's SHAP values for XGBoost's model.
	Difference float64 `json:"difference"`
}

// confusion counts test rows.
type confusion struct {
	Rows       int `json:"rows"`
	Violations int `json:"violations"`
	Predicted  int `json:"predicted"`
	Caught     int `json:"caught"`
	// Misblamed are predicted violations that the paper's rule blames on memory that was under half full.
	Misblamed int `json:"misblamed"`
}

func (c confusion) accuracy() float64 {
	return 1 - float64(c.Violations+c.Predicted-2*c.Caught)/float64(c.Rows)
}
func (c confusion) precision() float64 { return float64(c.Caught) / float64(c.Predicted) }
func (c confusion) recall() float64    { return float64(c.Caught) / float64(c.Violations) }
func (c confusion) f1() float64 {
	return 2 * float64(c.Caught) / float64(max(1, c.Predicted+c.Violations))
}

func (boosting) name() string                { return "trees" }
func (boosting) declareFlags(*pflag.FlagSet) {}

func (b boosting) run(ctx context.Context, s settings) (report, error) {
	splits, err := readLatencySplits(filepath.Join(cmp.Or(os.Getenv("TRIMTAB_TEST_DATA"), "../shared/data"), "latency"))
	if err != nil {
		return report{}, fmt.Errorf("read the latency data, from TRIMTAB_TEST_DATA: %w", err)
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	runs := map[string][]treesPair{}
	for range s.repetitions {
		for _, split := range splits {
			pair, err := measureXGBoost(ctx, split)
			if err == nil {
				pair.Ours, err = measureTrees(split)
			}
			if err != nil {
				return report{}, err
			}
			runs[split.name] = append(runs[split.name], pair)
		}
	}
	return b.report(splits, runs), nil
}

func (boosting) report(splits []latencySplit, runs map[string][]treesPair) report {
	quality := table{{"Test rows", "Trees", "Accuracy", "Precision", "Recall", "F1", "Blamed on memory under half full"}}
	speed := table{{"Test rows", "Training ms", "XGBoost's", "Ratio", "SHAP µs a row", "XGBoost's", "Ratio"}}
	var shortfall, difference, training, explaining float64
	for _, split := range splits {
		pairs := runs[split.name]
		// Both are deterministic, so one repetition's scores stand for all.
		ours, theirs := pairs[0].Ours.Score, pairs[0].XGBoost.Score
		quality = append(quality, ours.cells(split.name, "Trimtab"), theirs.cells(split.name, "XGBoost"))
		shortfall, difference = max(shortfall, theirs.f1()-ours.f1()), max(difference, pairs[0].Difference)

		row := []string{split.name}
		compare := func(quantity func(treesRun) float64) float64 {
			ours := seriesOf(pairs, func(p treesPair) float64 { return quantity(p.Ours) })
			theirs := seriesOf(pairs, func(p treesPair) float64 { return quantity(p.XGBoost) })
			row = append(row, ours.text(0), theirs.text(0), ours.over(theirs).text(2))
			return ours.over(theirs).median()
		}
		training = max(training, compare(func(r treesRun) float64 { return r.Training * 1e3 }))
		explaining = max(explaining, compare(func(r treesRun) float64 { return r.Explaining * 1e6 / float64(r.Score.Rows) }))
		speed = append(speed, row)
	}
	return report{
		method: fmt.Sprintf("The latency data of Mekki, Toumi and Ksentini, with the autoscaler paper's six features. A violation is a p95 above the file's 87th percentile. "+
			"Trimtab and XGBoost %s (hist) each train 100 trees of depth 6 at a rate of 0.3, on one thread, and explain the test rows with their own model. "+
			"Times are CPU time, with binning and without reading the file. Each target takes the worst of the splits.", runs[splits[0].name][0].Version),
		tables: []table{quality, speed},
		targets: []target{
			{"F1 at most 0.02 below XGBoost's", fmt.Sprintf("%.3f below", shortfall), shortfall <= 0.02},
			{"SHAP values of XGBoost's model equal to 1e-4", fmt.Sprintf("%.1e", difference), difference <= 1e-4},
			{"Training ≤ 1.5 × XGBoost's time", fmt.Sprintf("%.2f ×", training), training <= 1.5},
			{"SHAP ≤ XGBoost's time", fmt.Sprintf("%.2f ×", explaining), explaining <= 1},
		},
		raw: runs,
	}
}

func (c confusion) cells(split, arm string) []string {
	cells := []string{split, arm}
	for _, v := range []float64{c.accuracy(), c.precision(), c.recall(), c.f1()} {
		cells = append(cells, strings.Replace(fmt.Sprintf("%.3f", v), "NaN", "none", 1))
	}
	return append(cells, fmt.Sprintf("%d of %d", c.Misblamed, c.Predicted))
}

func measureTrees(split latencySplit) (treesRun, error) {
	runtime.GC() // of what the other arm left
	began, errBegan := processTime(os.Getpid())
	m, err := trees.Train(split.Train, trees.DefaultOptions())
	if err != nil {
		return treesRun{}, err
	}
	trained, errTrained := processTime(os.Getpid())
	explanations := explainAll(m, split.Test)
	explained, err := processTime(os.Getpid())
	return treesRun{(trained - began).Seconds(), (explained - trained).Seconds(), confusionOf(split.Test, explanations)}, cmp.Or(errBegan, errTrained, err)
}

func measureXGBoost(ctx context.Context, split latencySplit) (treesPair, error) {
	input, err := json.Marshal(split)
	if err != nil {
		return treesPair{}, err
	}
	command := exec.CommandContext(ctx, "/usr/bin/python3", "-c", xgboostArm)
	command.Env = append(os.Environ(), "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1")
	command.Stdin, command.Stderr = bytes.NewReader(input), os.Stderr
	output, err := command.Output()
	var got struct {
		Training, Explaining float64
		SHAP                 [][]float64
		Model, Version       string
	}
	if err := cmp.Or(err, json.Unmarshal(output, &got)); err != nil {
		return treesPair{}, fmt.Errorf("run XGBoost, from python3-xgboost: %w", err)
	}
	m, err := trees.Load([]byte(got.Model))
	if err != nil {
		return treesPair{}, err
	}
	pair, theirs := treesPair{Version: got.Version}, make([]trees.Explanation, len(split.Test.Rows))
	for i, ours := range explainAll(m, split.Test) {
		theirs[i].Contributions = got.SHAP[i]
		for f, v := range append(ours.Contributions, ours.Base) {
			theirs[i].Margin += got.SHAP[i][f]
			pair.Difference = max(pair.Difference, math.Abs(v-got.SHAP[i][f]))
		}
	}
	pair.XGBoost = treesRun{got.Training, got.Explaining, confusionOf(split.Test, theirs)}
	return pair, nil
}

func explainAll(m *trees.Model, d trees.Data) []trees.Explanation {
	explanations := make([]trees.Explanation, len(d.Rows))
	for i, row := range d.Rows {
		explanations[i] = m.Explain(row)
	}
	return explanations
}

func confusionOf(d trees.Data, explanations []trees.Explanation) confusion {
	c, memoryShare := confusion{Rows: len(d.Rows)}, slices.Index(d.Features, "ram_share")
	for i, e := range explanations {
		if d.Labels[i] {
			c.Violations++
		}
		if e.Margin <= 0 {
			continue
		}
		if c.Predicted++; d.Labels[i] {
			c.Caught++
		}
		if e.Strongest(cpuFeatures, memoryFeatures) == 1 && d.Rows[i][memoryShare] < 0.5 {
			c.Misblamed++
		}
	}
	return c
}

// readLatencySplits holds out rows from all through each file, and then from its end.
func readLatencySplits(dir string) ([]latencySplit, error) {
	var splits []latencySplit
	for _, service := range []string{"python-web-server", "amf"} {
		all, err := readLatency(filepath.Join(dir, service+"-performance.csv.gz"))
		if err != nil {
			return nil, err
		}
		hold := func(name string, out func(row int) bool) latencySplit {
			s := latencySplit{service + ", " + name, trees.Data{Features: all.Features}, trees.Data{Features: all.Features}}
			for i, row := range all.Rows {
				part := &s.Train
				if out(i) {
					part = &s.Test
				}
				part.Rows, part.Labels = append(part.Rows, row), append(part.Labels, all.Labels[i])
			}
			return s
		}
		splits = append(splits,
			hold("every fifth", func(row int) bool { return row%5 == 4 }),
			hold("last 20%", func(row int) bool { return row >= len(all.Rows)*4/5 }))
	}
	return splits, nil
}

func readLatency(path string) (trees.Data, error) {
	d := trees.Data{Features: latencyFeatures}
	packed, err := os.ReadFile(path)
	if err != nil {
		return d, err
	}
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return d, err
	}
	records, err := csv.NewReader(text).ReadAll()
	if err != nil || len(records) < 2 {
		return d, cmp.Or(err, fmt.Errorf("%s has no rows", path))
	}
	columns := []string{"cpu_limit", "cpu_usage", "ram_limit", "ram_usage", "lat95"}
	var latencies []float64
	for _, record := range records[1:] {
		v := make([]float64, len(columns))
		for i, name := range columns {
			at := slices.Index(records[0], name)
			if at < 0 {
				return d, fmt.Errorf("%s has no column %s", path, name)
			}
			number, mebibytes := strings.CutSuffix(record[at], "M")
			if v[i], err = strconv.ParseFloat(number, 64); err != nil {
				return d, err
			}
			if mebibytes {
				v[i] *= units.MiB
			}
		}
		d.Rows = append(d.Rows, []float32{float32(v[0]), float32(v[1]), float32(v[1] / v[0]), float32(v[2]), float32(v[3]), float32(v[3] / v[2])})
		latencies = append(latencies, v[4])
	}
	objective := slices.Sorted(slices.Values(latencies))[(len(latencies)-1)*87/100]
	for _, latency := range latencies {
		d.Labels = append(d.Labels, latency > objective)
	}
	return d, nil
}
