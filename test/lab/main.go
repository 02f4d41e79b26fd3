// Lab starts a real Swarm of private Docker engines on this machine, with Trimtab and
// the SocialNetwork twin under load, and removes it all on Ctrl-C. It needs root, pulls
// no image, and leaves the machine's own engine and network alone.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"trimtab/test/testbed"
)

const (
	stackFile = "test/lab/socialnetwork.yml"
	scriptDir = "build/lab"
)

func main() {
	nodes := flag.Int("nodes", 3, "number of nodes")
	managers := flag.Int("managers", 3, "how many of them are managers")
	empty := flag.Bool("empty", false, "deploy no stack")
	flag.Parse()
	if *managers < 1 || *managers > *nodes || *nodes > 16 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "lab: want 1 to 16 nodes, of which at least one is a manager, and no argument")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *nodes, *managers, *empty)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, nodes, managers int, empty bool) (err error) {
	fmt.Printf("Starting a Swarm of %d nodes.\n", nodes)
	lab, err := testbed.StartLab(ctx, nodes, managers)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.Close(), os.RemoveAll(scriptDir)) }()
	if err := errors.Join(lab.StartTrimtab(), writeNodeScripts(ctx, lab)); err != nil {
		return err
	}
	if !empty {
		if err := deployTwin(ctx, lab, stackFile); err != nil {
			return err
		}
	}
	fmt.Printf(`The lab runs until Ctrl-C. In another terminal, %[1]s/NODE runs a command on a node:
  sudo %[1]s/n1 trimtab status
  sudo %[1]s/n1 trimtab explain nginx-web-server
  sudo %[1]s/n1 trimtab plan
  sudo %[1]s/n1 docker service ls
`, scriptDir)
	<-ctx.Done()
	return nil
}

// writeNodeScripts writes a script for each node that runs its arguments there.
func writeNodeScripts(ctx context.Context, lab *testbed.Lab) error {
	err := os.MkdirAll(scriptDir, 0o755)
	for _, n := range lab.Nodes {
		words := n.Command(ctx, "env", append(n.Env(), "DOCKER_HOST="+n.Host(), "PATH="+filepath.Dir(lab.Binary)+":"+os.Getenv("PATH"))...).Args
		for i, word := range words {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		err = errors.Join(err, os.WriteFile(filepath.Join(scriptDir, n.Hostname), []byte("#!/bin/sh\nexec "+strings.Join(words, " ")+` "$@"`+"\n"), 0o755))
	}
	return err
}

func deployTwin(ctx context.Context, lab *testbed.Lab, files ...string) error {
	for _, n := range lab.Nodes {
		if err := n.LoadProgram(ctx, "deploy/twin"); err != nil {
			return err
		}
	}
	args := []string{"stack", "deploy", "--resolve-image=never"}
	for _, file := range files {
		args = append(args, "--compose-file", file)
	}
	_, err := lab.Nodes[0].Docker(ctx, append(args, "social")...)
	return err
}
