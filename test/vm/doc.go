// Package vm tests Trimtab on kernels and cgroup layouts other than the build
// machine's, in QEMU. It needs neither KVM nor a network in the guest.
//
// By default it runs the cgroupctl tests on Debian's kernel, once on cgroup v2
// and once on v1. With the build tag vm it also boots two whole Debian systems
// with systemd and Docker: the machine's own release, and sid.
package vm
