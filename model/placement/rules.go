package placement

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// constraint is one of Swarm's, such as node.labels.disk==ssd.
type constraint struct {
	key, value string
	equal      bool
}

func parseConstraints(texts []string) (all []constraint, err error) {
	for _, text := range texts {
		key, value, equal := strings.Cut(text, "==")
		sound := equal
		if !equal {
			key, value, sound = strings.Cut(text, "!=")
		}
		c := constraint{strings.TrimSpace(key), strings.TrimSpace(value), equal}
		if _, known := new(Node).attribute(c.key); !sound || !known {
			return nil, fmt.Errorf("its constraint %.80q is not one that Trimtab can evaluate", text)
		}
		all = append(all, c)
	}
	return all, nil
}

// The prefixes of the keys that name labels.
const nodeLabel, engineLabel = "node.labels.", "engine.labels."

// attribute returns the node's value for a constraint's key. Like Swarm, it ignores letter case everywhere but in a label's name.
func (n *Node) attribute(key string) (value string, known bool) {
	switch folded := strings.ToLower(key); {
	case folded == "node.id":
		return n.ID, true
	case folded == "node.hostname":
		return n.Hostname, true
	case folded == "node.ip":
		return n.Addr, true
	case folded == "node.role":
		return n.Role, true
	case folded == "node.platform.os":
		return n.Platform.OS, true
	case folded == "node.platform.arch":
		return n.Platform.Arch, true
	case len(key) > len(nodeLabel) && strings.EqualFold(key[:len(nodeLabel)], nodeLabel):
		return n.Labels[key[len(nodeLabel):]], true
	case len(key) > len(engineLabel) && strings.EqualFold(key[:len(engineLabel)], engineLabel):
		return n.EngineLabels[key[len(engineLabel):]], true
	}
	return "", false
}

func (c constraint) holds(n *Node) bool {
	if strings.EqualFold(c.key, "node.ip") {
		addr, _ := netip.ParseAddr(n.Addr)
		if one, err := netip.ParseAddr(c.value); err == nil {
			return (one == addr) == c.equal
		}
		subnet, err := netip.ParsePrefix(c.value)
		return err == nil && subnet.Contains(addr) == c.equal
	}
	value, _ := n.attribute(c.key)
	return strings.EqualFold(value, c.value) == c.equal
}

// runsOn reports whether an image can run on a node. Engines name an architecture as the kernel does, and images as Go does.
func (p Platform) runsOn(node Platform) bool {
	return (p.OS == "" || p.OS == node.OS) && (p.Arch == "" || goArch(p.Arch) == goArch(node.Arch))
}

func goArch(arch string) string {
	switch arch {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	}
	return arch
}

// suits reports whether a node meets the service's constraints and platforms, which depend on no other task.
func (t *workload) suits(n *Node) bool {
	platforms := t.Rules.Platforms
	return !slices.ContainsFunc(t.constraints, func(c constraint) bool { return !c.holds(n) }) &&
		(len(platforms) == 0 || slices.ContainsFunc(platforms, func(p Platform) bool { return p.runsOn(n.Platform) }))
}

// sameZone reports whether a move between two nodes leaves the tasks spread as the service prefers. Swarm ignores a
// preference for anything but a label.
func (r *Rules) sameZone(a, b *Node) bool {
	return !slices.ContainsFunc(r.Spread, func(key string) bool {
		x, _ := a.attribute(key)
		y, _ := b.attribute(key)
		folded := strings.ToLower(key)
		return x != y && (strings.HasPrefix(folded, nodeLabel) || strings.HasPrefix(folded, engineLabel))
	})
}

// Confine returns constraints that only the nodes with these ids meet. Swarm has no
// "or", so for more than one they exclude all the others.
func Confine(only []string, nodes []Node) []string {
	if len(only) == 1 {
		return []string{"node.id==" + only[0]}
	}
	var constraints []string
	for i := range nodes {
		if !slices.Contains(only, nodes[i].ID) {
			constraints = append(constraints, "node.id!="+nodes[i].ID)
		}
	}
	return constraints
}

// VolumeIsLocal tells from a volume's driver, and the file system in its options,
// whether its data is on one host alone.
func VolumeIsLocal(driver, fileSystem string) bool {
	return (driver == "" || driver == "local") && !slices.Contains([]string{"nfs", "nfs4", "cifs", "ceph", "glusterfs"}, fileSystem)
}
