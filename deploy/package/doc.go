// Package packaging tests what `make package` writes. The systemd units are tested in deploy/vm.
package packaging
