package compose

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"trimtab/internal/config"
)

// Aliases, extends and include let a small file expand into a huge or endless one, so reading is bounded.
const (
	maxVisits     = 1_000_000
	maxValues     = 100_000
	maxDocuments  = 1000
	maxMergeDepth = 100
	maxValueBytes = 1024
)

const notCompose = `it has no "services", so it is not a Compose or stack file`

// otherSections are the top-level keys that make sense in a file with no services of its own.
var otherSections = []string{"version", "name", "volumes", "networks", "secrets", "configs", "models", "jobs"}

// reader makes the copies that the loader is given.
type reader struct {
	*project
	// shape is the struct type whose yaml tags name the keys to copy.
	shape reflect.Type
	// err is the first fault. Nothing more is read after it.
	err error
	// versioned is set once any file has had a version.
	versioned bool
	// overriding is set inside an !override, where the loader would take a further tag for text.
	overriding bool

	visits, documents int
	work              work

	// copyDir holds the copies of included and extended files, which the loader only reads from disk.
	copyDir string
	// originals holds the path of each copy, followed by the name of its original.
	originals []string
	// including lists the files whose includes are being followed.
	including []string
}

// work counts what makes the loader slow.
type work struct {
	values, merges, resets, extends int
	labelNames                      map[string]bool
}

// checkWork refuses a project that would take the loader more than a few seconds. The loader walks
// all values again for each merge and each tag, and an "extends" copies its labels and its chain.
// The divisors are those steps' costs beside that of reading one value.
func (r *reader) checkWork(at position) {
	w := r.work
	if w.values*(1+w.merges/3+w.resets/100)+w.extends*(len(w.labelNames)/10+w.extends/1000) > maxValues {
		r.fail(at, fmt.Sprintf("it expands past the limit of %d services, labels and limits", maxValues))
	}
}

// position is a line of a file. The line is zero for the whole file.
type position struct {
	file string
	line int
}

// document is one YAML document of a file.
type document struct {
	file string
	root *yaml.Node
}

// entry is a key of a mapping with its value. The zero entry is an absent key.
type entry struct {
	key   string
	at    position
	value *yaml.Node
}

type mapping []entry

func (m mapping) get(key string) entry {
	if at := slices.IndexFunc(m, func(e entry) bool { return e.key == key }); at >= 0 {
		return m[at]
	}
	return entry{}
}

func (e entry) present() bool { return e.value != nil && !config.Null(e.value) }

func (r *reader) fail(at position, cause string) {
	r.err = cmp.Or[error](r.err, &config.Error{File: at.file, Line: at.line, Cause: cause})
}

func (r *reader) warn(at position, message string) {
	if f := (Finding{Level: LevelWarning, File: at.file, Line: at.line, Message: message}); len(r.warnings) < maxDocuments && !slices.Contains(r.warnings, f) {
		r.warnings = append(r.warnings, f)
	}
}

func (r *reader) parseFile(path string) []document {
	file, err := os.Open(path)
	if err != nil {
		r.err = cmp.Or(r.err, err)
		return nil
	}
	defer file.Close()
	return r.parse(file, path)
}

func (r *reader) parse(input io.Reader, name string) (documents []document) {
	if r.err != nil {
		return nil
	}
	var roots []*yaml.Node
	roots, r.err = config.ReadDocuments(input, name, r.limit)
	if r.documents += max(len(roots), 1); r.documents > maxDocuments {
		r.fail(position{file: name}, fmt.Sprintf("the limit is %d files and YAML documents in a project", maxDocuments))
		return nil
	}
	for _, root := range roots {
		documents = append(documents, document{name, root})
		for pair := range slices.Chunk(root.Content, 2) {
			r.versioned = r.versioned || pair[0].Value == "version"
		}
	}
	return documents
}

// top returns a document's top-level keys. It puts those of a version 1 file under "services".
func (r *reader) top(d document) mapping {
	whole := entry{"services", position{file: d.file}, d.root}
	top := r.mapping(whole)
	foreign := func(e entry) bool { return !strings.HasPrefix(e.key, "x-") && !slices.Contains(otherSections, e.key) }
	if top.get("services").value != nil || top.get("include").value != nil || !slices.ContainsFunc(top, foreign) {
		return top
	}
	runnable := func(e entry) bool {
		return e.value.Kind == yaml.MappingNode &&
			slices.ContainsFunc(r.mapping(e), func(e entry) bool { return e.key == "image" || e.key == "build" || e.key == "extends" })
	}
	if r.version1 = !top.get("version").present() && (r.version1 || slices.ContainsFunc(top, runnable)); !r.version1 {
		r.fail(whole.at, notCompose)
	}
	return mapping{whole}
}

// visit follows an alias, and counts the step.
func (r *reader) visit(file string, n *yaml.Node) *yaml.Node {
	if r.visits++; r.visits > maxVisits {
		r.fail(position{file, n.Line}, fmt.Sprintf("its aliases expand past the limit of %d values", maxVisits))
	}
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// mapping returns the keys under an entry, with those that it merges in.
func (r *reader) mapping(e entry) mapping {
	if !e.present() {
		return nil
	}
	return r.merge(nil, map[string]bool{}, e, 0)
}

// merge adds the keys that are not taken yet. A mapping's own keys win, then those of its
// last "<<", and in a list those of the first item. Compose 1.29 and stacks allow several "<<".
func (r *reader) merge(into mapping, taken map[string]bool, e entry, depth int) mapping {
	if e.value.Kind != yaml.MappingNode {
		r.fail(e.at, fmt.Sprintf(`%.80q: want lines of "key: value" under it`, e.key))
	}
	if depth > maxMergeDepth {
		r.fail(e.at, fmt.Sprintf("merges nest past the limit of %d", maxMergeDepth))
	}
	if r.err != nil {
		return into
	}
	file, own := e.at.file, map[string]int{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(e.value.Content, 2) {
		next := entry{r.visit(file, pair[0]).Value, position{file, pair[0].Line}, r.visit(file, pair[1])}
		switch earlier, repeated := own[next.key]; {
		case next.key == "<<" && next.value.Kind == yaml.SequenceNode:
			for _, source := range slices.Backward(next.value.Content) {
				merged = append(merged, r.visit(file, source))
			}
		case next.key == "<<":
			merged = append(merged, next.value)
		case repeated:
			r.repeated(into[earlier], next)
			into[earlier] = next
		case !taken[next.key]:
			own[next.key], taken[next.key], into = len(into), true, append(into, next)
		}
		if r.err != nil {
			return into
		}
	}
	for _, source := range slices.Backward(merged) {
		into = r.merge(into, taken, entry{"<<", position{file, source.Line}, source}, depth+1)
	}
	return into
}

// repeated allows a key twice only in a project with a version, which may be meant for Compose 1.29.
func (r *reader) repeated(first, second entry) {
	message := fmt.Sprintf("%.80q is already given on line %d", second.key, first.at.line)
	if !r.versioned && !r.version1 {
		r.fail(second.at, message)
	} else {
		r.warn(second.at, message+"; Compose 1.29 takes the last, and later versions refuse the file")
	}
}

// list returns the items under an entry, each under the entry's key.
func (r *reader) list(e entry) (items []entry) {
	if !e.present() || r.err != nil {
		return nil
	}
	if e.value.Kind != yaml.SequenceNode {
		r.fail(e.at, fmt.Sprintf(`%.80q: want lines of "- value" under it`, e.key))
		return nil
	}
	for _, item := range e.value.Content {
		items = append(items, entry{e.key, position{e.at.file, item.Line}, r.visit(e.at.file, item)})
	}
	return items
}

// oneOrMore reads a list that may be written as its only item.
func (r *reader) oneOrMore(e entry) []entry {
	if e.present() && e.value.Kind == yaml.ScalarNode {
		return []entry{e}
	}
	return r.list(e)
}
