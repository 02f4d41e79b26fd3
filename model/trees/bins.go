package trees

import (
	"math"
	"slices"
)

// missingBin follows the bins of the values, so that any bin fits a byte.
const missingBin = math.MaxUint8

// binned is a table with each value replaced by its bin.
type binned struct {
	// floors holds, for each feature, the least value of each bin.
	floors [][]float32
	// cells is row after row.
	cells []uint8
}

func bin(rows [][]float32, features int) binned {
	b := binned{make([][]float32, features), make([]uint8, len(rows)*features)}
	values := make([]float32, 0, len(rows))
	for f := range features {
		values = values[:0]
		for _, row := range rows {
			if !missing(row[f]) {
				values = append(values, row[f]+0) // -0 and 0 are one value
			}
		}
		slices.Sort(values)
		b.floors[f] = floorsOf(values)
		for r, row := range rows {
			b.cells[r*features+f] = binOf(b.floors[f], row[f])
		}
	}
	return b
}

// floorsOf returns the least value of each bin. The bins have about equal counts, or one value each if there are few values.
func floorsOf(sorted []float32) []float32 {
	var starts []int
	for i := 1; i < len(sorted); i++ {
		if sorted[i] != sorted[i-1] {
			starts = append(starts, i)
		}
	}
	floors, opened := []float32{-math.MaxFloat32}, 0
	for i, start := range starts {
		// Sharing out what remains keeps one common value from using up the bins.
		free := missingBin - len(floors)
		if free > 0 && (len(starts)-i <= free || (start-opened)*(free+1) >= len(sorted)-opened) {
			floors, opened = append(floors, sorted[start]), start
		}
	}
	return floors
}

func binOf(floors []float32, v float32) uint8 {
	if missing(v) {
		return missingBin
	}
	at, exact := slices.BinarySearch(floors, v)
	if !exact {
		at--
	}
	return uint8(at)
}
