package state

import (
	"testing"
	"time"

	"trimtab/model"
)

func TestARepeatedActionIsRecordedOnce(t *testing.T) {
	var n Node
	first, second := model.Action{Time: time.Unix(1, 0)}, model.Action{Time: time.Unix(2, 0)}
	n.newRecords(&model.Report{Actions: []model.Action{first}})
	if got := n.newRecords(&model.Report{Actions: []model.Action{first, second}}); len(got) != 1 || got[0].Action != second {
		t.Errorf("got %+v", got)
	}
}
