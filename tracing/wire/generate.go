package wire

// The object is the same for amd64 and arm64. Making it needs Debian's clang-14, llvm-14 and libbpf-dev.
//go:generate sh -c "go run github.com/cilium/ebpf/cmd/bpf2go -cc clang-14 -strip llvm-strip-14 -target bpfel -type size -type phase -type protocol -type pairing -type tls_state bpf bpf/filter.c -- -mcpu=v3 -Wall -Werror -I/usr/include/$(uname -m)-linux-gnu"
