package compose

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/compose-spec/compose-go/v2/paths"
	"go.yaml.in/yaml/v4"
)

// inherited is the field of a shape that may have "extends". It is empty unless the
// service's base could not be read, and then it refers to a scalar whose error says why.
type inherited ref

const inheritedKey = "x-inherited"

// remote matches the Git and OCI addresses that Compose would download.
var remote = regexp.MustCompile(`^([a-z][a-z0-9+.-]*://|git@|github\.com/)`)

// path reads the name of a file or a directory, and makes it relative to the working directory.
func (s *scope) path(e entry) scalar {
	v := s.scalar(e)
	if v.err == nil && remote.MatchString(v.text) {
		v.err = unknownError{"it names a remote file, and Trimtab downloads nothing"}
	}
	if v.text = paths.ExpandUser(v.text); !filepath.IsAbs(v.text) {
		v.text = filepath.Join(s.dir, v.text)
	}
	return v
}

// reduceExtends points a service's "extends" at the copy of the file that it names. A file that is
// missing is a fault of that service alone, since an extended file's other services are never used.
func (r *reader) reduceExtends(s *scope, e entry, service *yaml.Node) {
	if !e.present() {
		return
	}
	name, file := e, entry{}
	if e.value.Kind != yaml.ScalarNode {
		keys := r.mapping(e)
		name, file = keys.get("service"), keys.get("file")
	}
	base, path := s.scalar(name), s.path(file)
	if file.present() && path.err == nil {
		if _, path.err = os.Stat(path.text); path.err != nil {
			// Compose 1.29 looks beside the file that extends, and later versions beside the project's first file.
			beside := (&scope{dir: filepath.Dir(e.at.file), lookup: s.lookup}).path(file)
			if _, err := os.Stat(beside.text); err == nil {
				path = beside
			}
		}
	}
	if err := cmp.Or(base.err, path.err); err != nil {
		put(service, inheritedKey, textNode(r.refer(scalar{key: "extends", at: e.at, err: err})))
		return
	}
	r.work.extends++
	extends := mappingNode()
	put(extends, "service", textNode(base.text))
	if file.present() {
		if s.extended[path.text] == "" {
			// The path is known before the copy is made, so that a cycle is left for the loader to describe.
			s.extended[path.text] = r.copyPath(path.text)
			r.writeCopy(&scope{filepath.Dir(path.text), s.lookup, s.extended, true}, path.text, s.extended[path.text])
		}
		put(extends, "file", textNode(s.extended[path.text]))
	}
	put(service, "extends", extends)
}

// includes returns an "include" that names copies. Each included project has its own directory and .env.
func (r *reader) includes(s *scope, e entry) *yaml.Node {
	reduced := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range r.list(resetAsAbsent(e)) {
		keys := mapping{{"path", item.at, item.value}}
		if item.value.Kind != yaml.ScalarNode {
			keys = r.mapping(item)
		}
		var unreadable error
		pathsUnder := func(key string) (names []string) {
			for _, e := range r.oneOrMore(keys.get(key)) {
				v := s.path(e)
				_, err := os.Stat(v.text)
				names, unreadable = append(names, v.text), cmp.Or(unreadable, v.err, err)
			}
			return names
		}
		files, dirs, envFiles := pathsUnder("path"), pathsUnder("project_directory"), pathsUnder("env_file")
		switch {
		case isUnknown(unreadable):
			r.warn(item.at, "include: "+unreadable.Error())
			r.unread = append(r.unread, fmt.Sprintf("%s:%d", item.at.file, item.at.line))
		case unreadable != nil:
			r.fail(item.at, "include: "+unreadable.Error())
		case len(files) == 0:
			r.fail(item.at, `include: want a "path"`)
		case r.err == nil:
			included := mappingNode()
			put(included, "path", r.include(s, item.at, files, append(dirs, filepath.Dir(files[0]))[0], envFiles))
			reduced.Content = append(reduced.Content, included)
		}
	}
	return reduced
}

func (r *reader) include(s *scope, at position, files []string, dir string, envFiles []string) *yaml.Node {
	if slices.Contains(r.including, files[0]) {
		r.fail(at, fmt.Sprintf("include: %s includes itself", files[0]))
		return nil
	}
	r.including = append(r.including, files[0])
	defer func() { r.including = r.including[:len(r.including)-1] }()

	own, copies := &scope{dir: dir, extended: map[string]string{}}, &yaml.Node{Kind: yaml.SequenceNode}
	own.lookup, r.err = s.lookup.withFiles(dir, envFiles, r.limit)
	for _, file := range files {
		path := r.copyPath(file)
		r.writeCopy(own, file, path)
		copies.Content = append(copies.Content, textNode(path))
	}
	return copies
}

// copyPath chooses where the copy of a file will be.
func (r *reader) copyPath(original string) string {
	if r.copyDir == "" && r.err == nil {
		r.copyDir, r.err = os.MkdirTemp("", "trimtab-compose-")
	}
	path, _ := filepath.Abs(filepath.Join(r.copyDir, strconv.Itoa(len(r.originals))+".yml")) // if this fails, so does the write
	r.originals = append(r.originals, path, original)
	return path
}

func (r *reader) writeCopy(s *scope, original, path string) {
	var documents [][]byte
	for i, d := range r.parseFile(original) {
		r.work.merges += min(i, 1)
		documents = append(documents, r.reduceDocument(s, d))
	}
	if r.err == nil {
		r.err = os.WriteFile(path, bytes.Join(documents, []byte("---\n")), 0o600)
	}
}

func (r *reader) removeCopies() {
	if r.copyDir != "" {
		_ = os.RemoveAll(r.copyDir) // what is left holds no secret
	}
}
