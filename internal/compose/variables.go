package compose

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"

	"trimtab/internal/config"
	"trimtab/model"
)

// Lookup finds a variable, as os.LookupEnv does.
type Lookup func(name string) (value string, set bool)

func (l Lookup) get(name string) string {
	if value, set := l(name); set {
		return value
	}
	return ""
}

// or adds variables, which lose to those that are already set.
func (l Lookup) or(more map[string]string) Lookup {
	return func(name string) (string, bool) {
		if value, set := l(name); set {
			return value, true
		}
		value, set := more[name]
		return value, set
	}
}

// withFiles adds the variables of some env files or, given none, those of the .env in dir.
func (l Lookup) withFiles(dir string, paths []string, limit model.Bytes) (Lookup, error) {
	// A Python virtual environment is often called .env too. A password manager may make it a named pipe.
	usual := filepath.Join(dir, dotenv.DotEnv)
	if info, err := os.Stat(usual); len(paths) == 0 && err == nil && !info.IsDir() {
		paths = []string{usual}
	}
	variables := map[string]string{}
	all := l.or(variables)
	for _, path := range paths {
		if _, err := readPairs(path, limit, variables, all); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// readPairs adds the KEY=VALUE lines of an env file or a label file to pairs, and returns its text.
func readPairs(path string, limit model.Bytes, pairs map[string]string, lookup Lookup) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := config.ReadLimited(file, path, limit)
	if err != nil {
		return nil, err
	}
	if err := dotenv.ParseWithFormat(bytes.NewReader(text), path, pairs, dotenv.LookupFn(lookup), ""); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return text, nil
}

// unknownError marks a value that cannot be known here, but may be sound where it is deployed.
type unknownError struct{ why string }

func (e unknownError) Error() string { return "not checked, since " + e.why }

func isUnknown(err error) bool {
	_, unknown := errors.AsType[unknownError](err)
	return unknown
}

// interpolate replaces the variables in text. One that is not set becomes empty, as
// it does in Compose, and gives an unknownError. Any other error leaves text as it is.
func (l Lookup) interpolate(text string) (string, error) {
	var unset error
	replaced, err := template.SubstituteWithOptions(text, template.Mapping(l), template.WithoutLogging,
		template.WithReplacementFunction(func(variable string, lookup template.Mapping, c *template.Config) (string, error) {
			value, applied, err := template.DefaultReplacementAppliedFunc(variable, lookup, c)
			if _, required := errors.AsType[*template.MissingRequiredError](err); required || err == nil && !applied {
				unset, err = unknownError{variable + " is not set here and has no default"}, nil
			}
			return value, err
		}))
	if err != nil {
		return text, errors.New("a variable is malformed; write ${NAME} or ${NAME:-default}, and $$ for a dollar sign")
	}
	return replaced, unset
}
