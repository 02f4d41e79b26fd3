package election

import (
	"encoding/json"
	"fmt"

	"trimtab/coordinator/state"
	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/placement"
	"trimtab/model/replicas"
	"trimtab/model/scaler"
)

const (
	formatVersion = 1
	// maxStateBytes is under the 1.5 MB that Swarm allows one transaction.
	maxStateBytes = 1 << 20
)

// ClusterState is what must survive a failover. Its JSON is the label of one Swarm config.
// Its maps and slices are replaced and never changed, so a copy is a snapshot.
type ClusterState struct {
	Version int `json:"version"`
	state.Durable
	// Holder is the node whose coordinator claimed the epoch, and Agents is how many agents report to it.
	Holder string `json:"holder"`
	Agents int    `json:"audience"`
	// Baselines and Outgrown are by service.
	Baselines map[string]scaler.SharedBaseline `json:"baselines,omitempty"`
	Outgrown  map[string]model.Outgrown        `json:"outgrown,omitempty"`
	Moves     placement.Log                    `json:"moves"`
	// Incidents holds the open ones, and then the latest that have ended. IncidentsBy is the node whose coordinator wrote them.
	Incidents   []incident.Incident `json:"incidents,omitempty"`
	IncidentsBy string              `json:"incidents_by,omitempty"`
	Replicas    replicas.Journal    `json:"replicas,omitzero"`
}

func decode(value string) (s ClusterState, err error) {
	err = json.Unmarshal([]byte(value), &s)
	switch {
	case s.Version > formatVersion:
		return ClusterState{}, fmt.Errorf("the Swarm config %s has format %d, and this release reads up to %d; upgrade this coordinator", docker.StateConfigName, s.Version, formatVersion)
	case err != nil || s.Version < 1:
		return ClusterState{}, fmt.Errorf("the Swarm config %s is damaged; after `docker config rm %[1]s` a coordinator writes it again from its own copy", docker.StateConfigName)
	}
	return s, nil
}

// encode drops incidents until the state fits, so that they never keep out a pause or a successor's claim.
func (s *ClusterState) encode() (string, error) {
	s.Version = formatVersion
	data, err := json.Marshal(s)
	for len(data) > maxStateBytes && len(s.Incidents) > 0 {
		if s.Incidents = s.Incidents[:len(s.Incidents)*7/8]; len(s.Incidents) == 0 {
			s.IncidentsBy = ""
		}
		data, err = json.Marshal(s)
	}
	if len(data) > maxStateBytes {
		err = fmt.Errorf("the limit is %v of pins, pauses and baselines in the Swarm config %s", model.Bytes(maxStateBytes), docker.StateConfigName)
	}
	return string(data), err
}
