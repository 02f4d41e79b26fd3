package decode

import (
	"strings"
	"testing"
	"testing/iotest"

	"trimtab/model"
)

// Each read makes the decoder scan a run of space again, so there must be few.
func TestALongValueTakesFewReads(t *testing.T) {
	const limit = 4 * model.MiB
	m := meter{from: iotest.HalfReader(strings.NewReader(strings.Repeat(" ", int(2*limit)))), limit: limit}
	buffer, reads := make([]byte, 2*limit), 0
	for ; m.err == nil && reads < 20; reads++ {
		_, _ = m.Read(buffer) // the meter keeps its error
	}
	if m.err == nil || m.used > limit+32*model.KiB {
		t.Errorf("%d reads took %v: %v", reads, m.used, m.err)
	}
}
