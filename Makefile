export CGO_ENABLED := 0
# Tests and releases are built alike, so that they share the build cache.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

GOTEST := bin/gotestsum --format pkgname -- -count=1 -vet=off
# One package at a time: tests that measure CPU must not compete for it.
TEST := $(GOTEST) -p 1

# The long tests come in two halves. Those of SHARED pass on a busy machine; the lab's take longest, so they start first.
SHARED := ./test/lab ./test/chaos ./test/vm ./deploy/twin ./deploy/container ./deploy/package ./test/testbed
# Those of ALONE measure CPU, or need some to be idle. So do the lab's whose names begin with TestAlone.
ALONE := ./test/e2e ./deploy/demo
# SKIP leaves some of either half out, as go test -skip does.
SKIP ?= ^TestNone

# Where the Debian systems that tests build are kept. The underscore keeps `go build ./...` out of them.
export TRIMTAB_TEST_CACHE ?= $(CURDIR)/build/_systems
MODERN := $(TRIMTAB_TEST_CACHE)/modern

.NOTPARALLEL:
.PHONY: build filter package image demo lab chaos test test-long test-shared test-alone test-lab-alone test-full test-race modern test-modern test-vm lint bench bench-page clean

build:
	go build -o bin/trimtab ./cmd/trimtab

# Compiles the packet filter, whose object is committed. Needs clang-14, llvm-14 and libbpf-dev.
filter:
	go generate ./tracing/wire

# .deb, .rpm and tar archives in dist/. VERSION, ARCHES and DIST change what and where.
package: bin/nfpm
	deploy/package/build.sh

# The container image, from the static binary. IMAGE and VERSION change its name and the version that it reports.
image:
	deploy/container/build.sh

demo:
	@go run ./deploy/demo $(ARGS)

# A Swarm of three engines with Trimtab and a twin, until Ctrl-C. Needs root.
lab:
	@go run ./test/lab $(ARGS)

# 500 seeded faults on such a Swarm, under an independent checker. Needs root.
chaos:
	go run ./test/chaos $(ARGS)

# Every test but the long ones, in under five minutes. It ends with what it skipped, and why.
test: bin/gotestsum
	$(GOTEST) -p 2 -parallel 4 -timeout 10m $$(go list ./... | grep -vxF "$$(go list $(SHARED) $(ALONE))")

# The end-to-end tests, the lab, the guests and the fault campaign. Needs root.
test-long: test-shared test-alone test-lab-alone

# At most three Swarms run at once. On two cores, the daemons of a fourth leave too little CPU to start a task.
test-shared: bin/gotestsum
	$(GOTEST) -p 2 -parallel 2 -timeout 25m -skip '^TestAlone|$(SKIP)' $(SHARED)

# Tests that are marked parallel mostly wait, so more of them run than there are cores.
test-alone: bin/gotestsum
	$(TEST) -parallel 6 -timeout 20m -skip '$(SKIP)' $(ALONE)

test-lab-alone: bin/gotestsum
	$(TEST) -run ^TestAlone ./test/lab

# All of those, then their longer forms, the race detector, and a hundred times the cases for each property.
test-full: test test-long test-race
	$(TEST) -tags full -timeout 1h -run Full ./test/... ./deploy/... ./bench/...
	RAPID_CHECKS=10000 $(TEST) -timeout 1h ./model/... ./tracing/...

# The race detector, on the packages' own tests and then in the binary that the end-to-end and lab tests run. RUN selects some. Needs gcc.
# The detector's own memory does not fit the tests that cap Trimtab's.
test-race: bin/gotestsum
	CGO_ENABLED=1 $(TEST) -race -run '$(RUN)' ./agent/... ./cmd/... ./coordinator/... ./internal/... ./tracing/...
	rm -rf build/races && mkdir -p build/races
	TRIMTAB_TEST_RACE=1 GORACE="atexit_sleep_ms=0 log_path=$(CURDIR)/build/races/race" $(TEST) -parallel 4 -timeout 1h -run '$(RUN)' -skip UnderAMemoryCap ./test/e2e ./test/lab
	! grep -r '' build/races

# Debian sid, with the newest Docker, runc and Compose that Debian has. Needs root.
modern: $(MODERN)

$(MODERN):
	test/vm/modern.sh $@

# The tests that need an engine, on that one. RUN selects some of them.
test-modern: bin/gotestsum modern
	TRIMTAB_TEST_ENGINE=$(MODERN) $(TEST) -parallel 4 -timeout 30m -run '$(RUN)' ./test/testbed ./internal/docker ./test/e2e ./test/lab ./deploy/container ./deploy/demo ./deploy/twin

# Whole Debian guests, stable and sid, with systemd, cgroup v2 and Docker. RUN=/modern selects sid. Needs root.
test-vm: bin/gotestsum
	$(TEST) -tags vm -timeout 2h -run '$(RUN)' ./test/vm

lint: bin/golangci-lint
	go build ./...
	go vet -tags vm,full ./...
	bin/golangci-lint run

# Needs root, and a machine with nothing else running.
bench:
	go run ./bench $(ARGS)

# Runs benchmarks, all by default, and rewrites their tables and plots on the benchmark page.
bench-page:
	go run ./bench --page docs/benchmarks.md $(ARGS)

clean:
	rm -rf bin build dist

bin/gotestsum: .ci/tools/go.sum
	go -C .ci/tools build -o $(CURDIR)/$@ gotest.tools/gotestsum

bin/nfpm: .ci/tools/go.sum
	go -C .ci/tools build -o $(CURDIR)/$@ github.com/goreleaser/nfpm/v2/cmd/nfpm

bin/golangci-lint: .ci/tools/go.sum
	go -C .ci/tools build -o $(CURDIR)/$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
