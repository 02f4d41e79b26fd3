// Package compose reads Compose and stack files offline. It checks their trimtab.*
// labels by the agent's rules, and writes override files for them.
//
// compose-go's loader merges the files, and applies extends, include, !reset and
// !override. The loader keeps no line numbers, and refuses a whole project for a
// fault in any key. So it is given copies that hold only the keys that a command
// reads, with a reference in place of each value. A reference that comes out of the
// merge leads back to the value's text, file and line.
package compose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/consts"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"

	"trimtab/internal/config"
	"trimtab/model"
)

// Input names a project's files, as Compose's own flags do.
type Input struct {
	// Files are merged in order, and "-" is Stdin. With none, they are those of
	// COMPOSE_FILE, or else Compose's default file and its override file.
	Files []string
	// EnvFiles are read in place of the .env beside the first file.
	EnvFiles []string
	Stdin    io.Reader
	// Lookup reads the process's environment.
	Lookup Lookup
	// Limit bounds the size of each file.
	Limit model.Bytes
}

// project is what a load finds besides the services.
type project struct {
	// files are those that Compose would be given with -f.
	files         []string
	name, version string
	// version1 is set for the oldest format, which has its services at the top level.
	version1 bool
	lookup   Lookup
	limit    model.Bytes
	// scalars holds the values that references point to.
	scalars []scalar
	// order holds each service's place among those read.
	order map[string]int
	// warnings are the findings that concern no single service.
	warnings []Finding
	// unread describes each included file that could not be followed.
	unread []string
}

// load merges a project's files into a T, whose yaml tags name the keys to read.
// What is wrong with a file's text is a *config.Error.
func load[T any](in Input) (p *project, merged T, err error) {
	p = &project{limit: in.Limit, order: map[string]int{}}
	r := &reader{project: p, shape: reflect.TypeFor[T](), work: work{labelNames: map[string]bool{}}}
	defer r.removeCopies()
	details, err := r.readInput(in)
	if errors.Is(err, config.ErrTooLarge) {
		return p, merged, fmt.Errorf("%w; raise --max-file-bytes", err)
	} else if err != nil {
		return p, merged, err
	}
	tree, err := loader.LoadModelWithContext(context.Background(), details, func(o *loader.Options) {
		o.SetProjectName(p.name, true)
		o.SkipInterpolation, o.SkipValidation, o.SkipNormalization, o.SkipDefaultValues = true, true, true, true
		o.ResolvePaths = false
	})
	if err == nil {
		err = loader.Transform(tree, &merged)
	}
	if err != nil {
		cause := strings.Join(strings.Fields(strings.NewReplacer(r.originals...).Replace(err.Error())), " ")
		return p, merged, &config.Error{File: p.files[0], Cause: fmt.Sprintf("%.500s", cause)}
	}
	return p, merged, nil
}

// readInput finds, reads and reduces the files that the user named.
func (r *reader) readInput(in Input) (details types.ConfigDetails, err error) {
	paths, lookup, err := in.find()
	if err != nil {
		return details, err
	}
	var documents []document
	for _, path := range paths {
		if path == "-" {
			r.files, documents = append(r.files, "<stdin>"), append(documents, r.parse(in.Stdin, "<stdin>")...)
		} else {
			r.files, documents = append(r.files, path), append(documents, r.parseFile(path)...)
		}
	}
	if len(documents) == 0 {
		r.fail(position{file: r.files[0]}, notCompose)
	}

	s := &scope{dir: projectDir(paths), lookup: lookup, extended: map[string]string{}}
	for _, d := range documents {
		top := r.top(d)
		r.name, r.version = cmp.Or(s.text(top.get("name")), r.name), cmp.Or(r.version, s.text(top.get("version")))
	}
	dir, _ := filepath.Abs(s.dir) // if this fails, an override asks for --project
	r.name = loader.NormalizeProjectName(cmp.Or(lookup.get(consts.ComposeProjectName), r.name, filepath.Base(dir)))
	r.lookup = lookup.or(map[string]string{consts.ComposeProjectName: r.name})
	s.lookup = r.lookup

	r.work.merges = len(documents) - 1
	for _, d := range documents {
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: d.file, Content: r.reduceDocument(s, d)})
	}
	return details, r.err
}

// find returns the project's files and variables. Compose looks for COMPOSE_FILE in
// the working directory's .env too, and then reads the .env beside the first file.
func (in Input) find() (paths []string, lookup Lookup, err error) {
	paths, lookup = in.Files, in.Lookup
	envFiles := in.EnvFiles
	if list := lookup.get("COMPOSE_ENV_FILES"); len(envFiles) == 0 && list != "" {
		envFiles = strings.Split(list, ",")
	}
	if disabled, _ := strconv.ParseBool(lookup.get(consts.ComposeDisableDefaultEnvFile)); disabled && len(envFiles) == 0 {
		envFiles = []string{os.DevNull}
	}
	if lookup, err = lookup.withFiles(projectDir(paths), envFiles, in.Limit); err != nil || len(paths) > 0 {
		return paths, lookup, err
	}

	options := &cli.ProjectOptions{Environment: types.Mapping{}}
	for _, name := range []string{consts.ComposeFilePath, consts.ComposePathSeparator} {
		if value := lookup.get(name); value != "" {
			options.Environment[name] = value
		}
	}
	if err := cmp.Or(cli.WithConfigFileEnv(options), cli.WithDefaultConfigPath(options)); err != nil {
		return nil, nil, err
	}
	for _, path := range options.ConfigPaths {
		paths = append(paths, relative(path))
	}
	if len(paths) == 0 {
		return nil, nil, errors.New("there is no compose.yaml or docker-compose.yml here or in a directory above; name the file with --file")
	}
	if len(envFiles) == 0 && projectDir(paths) != "." { // a pipe can be read only once
		lookup, err = lookup.withFiles(projectDir(paths), nil, in.Limit)
	}
	return paths, lookup, err
}

// projectDir is the directory of the first file that has one.
func projectDir(paths []string) string {
	for _, path := range paths {
		if path != "-" {
			return filepath.Dir(path)
		}
	}
	return "."
}

// relative shortens a path to one from the working directory.
func relative(path string) string {
	if dir, err := os.Getwd(); err == nil {
		if short, err := filepath.Rel(dir, path); err == nil {
			return short
		}
	}
	return path
}

// inOrder returns the services' names as the files give them.
func inOrder[S any](p *project, services map[string]S) []string {
	return slices.SortedFunc(maps.Keys(services), func(a, b string) int { return cmp.Compare(p.order[a], p.order[b]) })
}
