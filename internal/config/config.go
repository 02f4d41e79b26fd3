// Package config fills a command's flags from TRIMTAB_* variables and one YAML
// file. The flags are the only definition of the options, so the three ways of
// setting one cannot drift apart.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const (
	// FileFlag is the flag that names the file.
	FileFlag = "config"
	// DefaultFile is read if it is there and no other is named.
	DefaultFile = "/etc/trimtab/config.yaml"
)

// Source is where an option got its value. The greater one wins.
type Source int

// The sources.
const (
	FromDefault Source = iota
	FromFile
	FromEnvironment
	FromFlag
)

func (s Source) String() string { return [...]string{"default", "file", "variable", "flag"}[s] }

// Sources holds the source of each option, by flag name.
type Sources map[string]Source

// variable returns the environment variable that sets a flag.
func variable(flag string) string {
	return "TRIMTAB_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Keys are those that a file may hold. One file serves every command.
type Keys struct {
	// Options are the flags of all commands.
	Options []string
	// Sections holds, by name, the flags of the commands that may have settings of their own.
	Sections map[string][]string
}

// Apply sets the flags that the command line left alone. The file's section with the flag set's name wins over the rest of it.
func Apply(flags *pflag.FlagSet, keys Keys, getenv func(string) string) (Sources, error) {
	sources := Sources{}
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			sources[f.Name] = FromFlag
		} else if value := getenv(variable(f.Name)); value != "" && slices.Contains(keys.Options, f.Name) {
			sources[f.Name] = FromEnvironment
			if err := set(f, value); err != nil {
				errs = append(errs, fmt.Errorf("%s=%.80q: %w", variable(f.Name), value, err))
			}
		}
	})
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}

	path := flags.Lookup(FileFlag).Value.String()
	settings, err := readFile(path, flags.Name(), keys)
	// The default file may be root's alone, which must not stop others from asking for the status.
	if path == "" || sources[FileFlag] == FromDefault && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0) {
		return sources, nil
	}
	errs = append(errs, err)
	for _, s := range settings {
		if f := flags.Lookup(s.key); f != nil && sources[s.key] == FromDefault {
			sources[s.key] = FromFile
			separator := listSeparator(f)
			if value := strings.Join(s.values, separator); s.list && separator == "" {
				errs = append(errs, &Error{path, s.line, s.key + wantOne})
			} else if err := set(f, value); err != nil {
				errs = append(errs, &Error{path, s.line, fmt.Sprintf("%s: %.80q: %v", s.key, value, err)})
			}
		}
	}
	return sources, errors.Join(errs...)
}

// listSeparator returns what a flag wants between the items of a YAML list, or nothing if it takes no list.
func listSeparator(f *pflag.Flag) string {
	if list, ok := f.Value.(interface{ ListSeparator() string }); ok {
		return list.ListSeparator()
	}
	return ""
}

// set also takes the words that YAML and shell users have for a switch.
func set(f *pflag.Flag, value string) error {
	value = strings.TrimSpace(value)
	if f.Value.Type() != "bool" {
		return f.Value.Set(value)
	}
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return f.Value.Set("true")
	case "false", "no", "off", "0":
		return f.Value.Set("false")
	}
	return errors.New("want true or false")
}
