package coordinator

import (
	"encoding/json"
	"fmt"

	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/scaler"
)

const (
	sharedVersion = 1
	// maxSharedBytes is under the 1.5 MB that Swarm allows one transaction.
	maxSharedBytes = 1 << 20
)

// shared is what must survive a failover, as Swarm stores it. Its maps and slices
// are replaced and never changed, so a copy is a snapshot.
type shared struct {
	Version int `json:"version"`
	state
	// Holder is the node whose coordinator claimed the epoch, and Audience how many agents report to it.
	Holder    string                    `json:"holder"`
	Audience  int                       `json:"audience"`
	Baselines map[string]scaler.Kept    `json:"baselines,omitempty"`
	Outgrown  map[string]model.Outgrown `json:"outgrown,omitempty"`
	Moves     placement.Log             `json:"moves"`
}

func decodeShared(value string) (s shared, err error) {
	err = json.Unmarshal([]byte(value), &s)
	switch {
	case s.Version > sharedVersion:
		return shared{}, fmt.Errorf("the Swarm config %s has format %d, and this release reads up to %d; upgrade this coordinator", docker.RegisterName, s.Version, sharedVersion)
	case err != nil || s.Version < 1:
		return shared{}, fmt.Errorf("the Swarm config %s is damaged; after `docker config rm %[1]s` a coordinator writes it again from its own copy", docker.RegisterName)
	}
	return s, nil
}

func (s *shared) encode() (string, error) {
	s.Version = sharedVersion
	data, err := json.Marshal(s)
	if len(data) > maxSharedBytes {
		err = fmt.Errorf("the limit is %v of pins, pauses and baselines in the Swarm config %s", model.Bytes(maxSharedBytes), docker.RegisterName)
	}
	return string(data), err
}
