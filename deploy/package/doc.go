// Package packaging tests what `make package` writes. The systemd units are tested in test/vm.
package packaging
