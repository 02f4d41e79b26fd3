// Package e2e tests the trimtab binary from outside, as a user would meet it.
// Each test has a private Docker engine, and judges by what the kernel says and
// what real containers experience. They need root and dockerd.
//
// Tests that load or measure the CPU run one at a time, and the rest in parallel.
// A test whose rig only has to age starts it before it calls t.Parallel. Run them
// with -count=1: the test cache does not know that they depend on the binary.
package e2e
