package testbed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"trimtab/model"
)

const labSubnet = "10.213.0."

// Lab is a real Swarm of private engines, joined by a switch that has no way out.
type Lab struct {
	Nodes []*Node
	// Binary is Trimtab's, and KeyFile holds the key that its processes start with.
	Binary, KeyFile string
	// hub has the switch in its network namespace, and no dockerd.
	hub *Engine
}

// Node is one engine of a Lab.
type Node struct {
	*Engine
	Hostname, IP string
	Manager      bool
	// NotifyURL is where its coordinators send incidents, if anywhere.
	NotifyURL string
	// Agent, Coordinator and Gateway are the latest that were started, or nil.
	Agent, Coordinator, Gateway *Process
	lab                         *Lab
}

// StartLab starts nodes called n1, n2 and so on, of which the first are managers. It needs root.
func StartLab(ctx context.Context, nodes, managers int) (*Lab, error) {
	l := &Lab{}
	if err := l.start(ctx, nodes, managers); err != nil {
		return nil, errors.Join(fmt.Errorf("start a lab: %w", err), l.Close())
	}
	return l, nil
}

func (l *Lab) start(ctx context.Context, nodes, managers int) (err error) {
	if l.Binary, err = BuildTrimtab(ctx); err != nil {
		return err
	}
	if l.hub, err = newNamespaces(); err != nil {
		return err
	}
	l.KeyFile = filepath.Join(l.hub.dir, "cluster.key")
	key, err := l.hub.Command(ctx, l.Binary, "keygen").Output()
	if err := errors.Join(err, os.WriteFile(l.KeyFile, key, 0o600),
		l.hub.ip(ctx, "link add switch type bridge", "addr add "+labSubnet+"254/24 dev switch", "link set switch up")); err != nil {
		return err
	}

	var starts errgroup.Group
	for i := 1; i <= nodes && err == nil; i++ {
		n := &Node{Hostname: "n" + strconv.Itoa(i), IP: labSubnet + strconv.Itoa(i), Manager: i <= managers, lab: l}
		if n.Engine, err = newNamespaces(); err == nil {
			l.Nodes = append(l.Nodes, n)
			starts.Go(func() error { return n.start(ctx) })
		}
	}
	if err := errors.Join(err, starts.Wait()); err != nil {
		return err
	}
	first := l.Nodes[0]
	if _, err := first.Docker(ctx, "swarm", "init", "--advertise-addr", first.IP); err != nil {
		return err
	}
	for _, n := range l.Nodes[1:] {
		role := "worker"
		if n.Manager {
			role = "manager"
		}
		token, err := first.Docker(ctx, "swarm", "join-token", "--quiet", role)
		if err == nil {
			_, err = n.Docker(ctx, "swarm", "join", "--advertise-addr", n.IP, "--token", token, first.IP+":2377")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) start(ctx context.Context) error {
	n.swarm = true
	port := n.Hostname
	err := errors.Join(
		n.Command(ctx, "hostname", n.Hostname).Run(),
		n.lab.hub.ip(ctx, "link add "+port+" type veth peer name eth0 netns "+n.keeperPID(), "link set "+port+" master switch up"),
		n.ip(ctx, "addr add "+n.IP+"/24 dev eth0", "link set eth0 up"),
	)
	if err == nil {
		err = n.Start(ctx)
	}
	if err == nil {
		err = n.LoadImage(ctx)
	}
	return err
}

// ip runs commands of ip(8) in the engine's network.
func (e *Engine) ip(ctx context.Context, commands ...string) error {
	cmd := e.Command(ctx, "ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, out)
	}
	return nil
}

// HTTP returns a client on the lab's switch, where it reaches the nodes' published ports.
func (l *Lab) HTTP() *http.Client { return l.hub.HTTP() }

// Cut takes the node off the switch. Its link stays up, so packets just vanish.
func (n *Node) Cut(ctx context.Context) error {
	return n.lab.hub.ip(ctx, "link set "+n.Hostname+" nomaster")
}

// Mend undoes Cut.
func (n *Node) Mend(ctx context.Context) error {
	return n.lab.hub.ip(ctx, "link set "+n.Hostname+" master switch")
}

// Resize gives the node's containers a CPU quota to share, and so the node a size of its own.
func (n *Node) Resize(cores model.Cores) error {
	quota := int(cores * 100_000)
	return n.setCPU(cgroupSetting{"cpu.cfs_quota_us", quota}, cgroupSetting{"cpu.max", quota})
}

// PutContainersFirst gives the node's containers the highest CPU weight, so that the lab's daemons get only the CPU that they leave.
func (n *Node) PutContainersFirst() error {
	return n.setCPU(cgroupSetting{"cpu.shares", 262_144}, cgroupSetting{"cpu.weight", 10_000})
}

type cgroupSetting struct {
	file  string
	value int
}

// setCPU writes the setting for the host's version of cgroups to the parent of the node's containers.
func (n *Node) setCPU(v1, v2 cgroupSetting) error {
	dir, s := filepath.Join(cgroupRoot, "cpu", n.Name()), v1
	if _, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers")); err == nil {
		dir, s = filepath.Join(cgroupRoot, n.Name()), v2
	}
	return errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, s.file), []byte(strconv.Itoa(s.value)), 0))
}

// Leader asks this node which is the Swarm's leader.
func (n *Node) Leader(ctx context.Context) (*Node, error) {
	out, err := n.Docker(ctx, "node", "ls", "--format", "{{.Hostname}} {{.ManagerStatus}}")
	for _, other := range n.lab.Nodes {
		if slices.Contains(strings.Split(out, "\n"), other.Hostname+" Leader") {
			return other, nil
		}
	}
	return nil, errors.Join(errors.New("the Swarm has no leader"), err)
}

// Task is a running container of a Swarm service.
type Task struct {
	*Container
	Node *Node
}

// Tasks returns a service's running containers, node by node.
func (l *Lab) Tasks(ctx context.Context, service string) (tasks []Task, err error) {
	for _, n := range l.Nodes {
		names, err := n.Docker(ctx, "ps", "--filter", "label=com.docker.swarm.service.name="+service, "--format", "{{.Names}}")
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(strings.FieldsSeq(names)) {
			c, err := n.Container(ctx, name)
			if err != nil {
				return nil, err
			}
			tasks = append(tasks, Task{c, n})
		}
	}
	return tasks, nil
}

// Close removes the nodes, with all that runs on them.
func (l *Lab) Close() error {
	var closes errgroup.Group
	for _, n := range l.Nodes {
		closes.Go(n.Close)
	}
	if l.hub != nil {
		closes.Go(l.hub.Close)
	}
	return closes.Wait()
}
