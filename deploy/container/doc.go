// Package container tests the image, the Compose files and the Swarm stack. test/vm runs compose.yml under systemd, AppArmor and cgroup v2.
package container
