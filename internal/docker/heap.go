package docker

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"trimtab/model"
)

const (
	// maxHeap is past any real machine, and far from overflow.
	maxHeap = 1 << 50
	// maxExpansion bounds the length of a substituted variable. A longer value is more than a size, and any option in
	// it is found where the variable is set.
	maxExpansion = 32
)

var (
	sizeSetting    = regexp.MustCompile(`(?:-Xmx|-XX:MaxHeapSize=|\bGOMEMLIMIT=)(\d+(?:[kKmMgGtT]|[KMGT]iB|B)?)\b`)
	percentSetting = regexp.MustCompile(`-XX:MaxRAMPercentage=(\d+(?:\.\d+)?)`)
	nodeSetting    = regexp.MustCompile(`--max[-_]old[-_]space[-_]size[= ](\d+)`)
	jvm            = regexp.MustCompile(`(?:^|[ /])java(?: |$)|\b(?:JAVA_HOME|JAVA_VERSION)=|-XX:MaxRAMPercentage=`)
	node           = regexp.MustCompile(`(?:^|[ /])node(?: |$)|\bNODE_VERSION=`)
	unquote        = strings.NewReplacer(`"`, "", `'`, "")
)

// settings joins a container's command and environment into the text that is searched for a runtime's options.
func settings(command, env []string) string {
	return unquote.Replace(expand(strings.Join(slices.Concat(command, env), " "), env))
}

// heapFollowsLimit reports whether the settings show a JVM or Node with no fixed heap size, which then sizes its heap
// by the memory limit.
func heapFollowsLimit(text string) bool {
	return jvm.MatchString(text) && !sizeSetting.MatchString(text) || node.MatchString(text) && !nodeSetting.MatchString(text)
}

// visibleHeap returns the largest heap that a JVM, Node or Go setting allows.
// Which of several settings wins depends on scripts that cannot be seen, and
// guessing high only keeps memory from shrinking.
func visibleHeap(text string, memory model.Limit[model.Bytes]) model.Bytes {
	var heap float64
	consider := func(bytes float64) {
		if bytes <= maxHeap {
			heap = max(heap, bytes)
		}
	}
	for _, match := range sizeSetting.FindAllStringSubmatch(text, -1) {
		if size, err := units.RAMInBytes(match[1]); err == nil {
			consider(float64(size))
		}
	}
	for _, match := range percentSetting.FindAllStringSubmatch(text, -1) {
		if percent, err := strconv.ParseFloat(match[1], 64); err == nil && percent <= 100 {
			consider(float64(memory.Or(0)) * percent / 100)
		}
	}
	for _, match := range nodeSetting.FindAllStringSubmatch(text, -1) {
		if mebibytes, err := strconv.ParseFloat(match[1], 64); err == nil {
			consider(mebibytes * float64(model.MiB))
		}
	}
	return model.Bytes(heap)
}

// expand substitutes $NAME, ${NAME} and ${NAME:-default}, as the shell of
// `sh -c 'java -Xmx$HEAP'` will.
func expand(text string, env []string) string {
	values := map[string]string{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return os.Expand(text, func(reference string) string {
		name, fallback, _ := strings.Cut(reference, ":-")
		if len(values[name]) > maxExpansion {
			return " "
		}
		return cmp.Or(values[name], fallback)
	})
}
