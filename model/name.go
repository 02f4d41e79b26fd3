package model

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// MaxNameBytes bounds the name of a container or a service, which is repeated in every report and metric.
const MaxNameBytes = 128

// BoundName shortens a name that is longer than MaxNameBytes. The result ends in a hash of
// the whole name, so two long names with the same start stay apart.
func BoundName(name string) string {
	if len(name) <= MaxNameBytes {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("-%x", sum[:6])
	return strings.ToValidUTF8(name[:MaxNameBytes-len(suffix)], "") + suffix
}
