package config

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// apply runs a command that has every option but addr.
func apply(t *testing.T, file string, env map[string]string, args ...string) (*pflag.FlagSet, Sources, error) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("c.yaml", []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("up", pflag.ContinueOnError)
	flags.String("config", "c.yaml", "")
	flags.String("state-dir", "default", "")
	flags.String("listen", "default", "")
	flags.String("node-name", "default", "")
	flags.Bool("dry-run", false, "")
	flags.Int("max-services", 1, "")
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	keys := Keys{
		Options:  []string{"config", "state-dir", "listen", "node-name", "dry-run", "max-services", "addr"},
		Sections: map[string][]string{"up": {"listen", "dry-run"}, "agent": {"listen"}},
	}
	sources, err := Apply(flags, keys, func(name string) string { return env[name] })
	return flags, sources, err
}

func TestPrecedence(t *testing.T) {
	flags, sources, err := apply(t, "version: 1\nstate-dir: file\nlisten: file\nnode-name: file\naddr: for another command\n",
		map[string]string{"TRIMTAB_STATE_DIR": "env", "TRIMTAB_LISTEN": "env", "TRIMTAB_NODE_NAME": ""}, "--state-dir=flag")
	if want := (Sources{"state-dir": FromFlag, "listen": FromEnvironment, "node-name": FromFile}); err != nil || !maps.Equal(sources, want) {
		t.Errorf("sources are %v, %v", sources, err)
	}
	for name, want := range map[string]string{"state-dir": "flag", "listen": "env", "node-name": "file", "max-services": "1"} {
		if got := flags.Lookup(name).Value.String(); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, file := range []string{
		"listen: off\ndry-run: true\n",
		"\uFEFFlisten: off\r\ndry-run: Yes\r\n",
		"---\n# a comment\nversion: \"1\"\nlisten: 'off' # why\ndry-run: on\n---\n",
		`{"listen": "off", "dry-run": true}`,
		"LISTEN: off\n--dry_run: true\nagent:\n",
		"TRIMTAB_LISTEN: off\ndryRun: true\n",
		"Up:\n  listen: off\nlisten: 1\ndry-run: true\nagent:\n  listen: 2\n",
		"node-name: &word off\nlisten: *word\ndry-run: 1",
	} {
		flags, _, err := apply(t, file, nil)
		if err != nil || flags.Lookup("listen").Value.String() != "off" || flags.Lookup("dry-run").Value.String() != "true" {
			t.Errorf("%q was misread; error: %v", file, err)
		}
	}
	if _, sources, err := apply(t, "# nothing yet\n", nil); err != nil || len(sources) > 0 {
		t.Errorf("an empty file gives %v, %v", sources, err)
	}
}

func TestBadFiles(t *testing.T) {
	for _, test := range []struct{ file, want string }{
		{"listen: a\ncolour: red\n", `c.yaml:2: no such option "colour"`},
		{"State_Dir: a\nstate-dir: b\n", "c.yaml:2: state-dir is already set on line 1"},
		{"agent:\n  addr: a\n", "c.yaml:2: addr cannot be set under agent"},
		{"agent:\n  up:\n    listen: a\n", `c.yaml:2: no such option "up"`},
		{"agent: yes\n", "c.yaml:1: agent: want its options on the lines below"},
		{"up:\nlisten: a\nagent:\nup:\n", "c.yaml:4: up is already set on line 1"},
		{"addr: [[a]]\n", "c.yaml:1: addr: want a single value"},
		{"\ndry-run: maybe\n", `c.yaml:2: dry-run: "maybe": want true or false`},
		{"colour: red\nmax-services: many\n", `c.yaml:2: max-services: "many"`},
		{"listen: a\nlisten: b\n", "c.yaml:2: listen is already set on line 1"},
		{"listen:\n", "c.yaml:1: listen has no value"},
		{"listen: [a, b]\n", "c.yaml:1: listen: want a single value"},
		{"listen=off\n", `c.yaml:1: want lines of "key: value"`},
		{"listen: a\n\tdry-run: true\n", "c.yaml:2: not valid YAML"},
		{"\tlisten: a\n", "indent with spaces, not tabs"},
		{"listen:\u00a0a\ndry-run: true\n", "line 1 has a no-break space"},
		{"listen: a\n---\ndry-run: true\n", "c.yaml:3: a second YAML document"},
		{"future: key\nversion: 2\n", `c.yaml:2: version "2"`},
		{"config: other.yaml\n", "c.yaml:1: a config file cannot name another"},
		{strings.Repeat("#", int(MaxBytes)+1), "c.yaml: the file is too large: the limit is 1 MiB"},
	} {
		if _, _, err := apply(t, test.file, nil); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.40q gives %v, want %s", test.file, err, test.want)
		}
	}
}

func TestBadVariable(t *testing.T) {
	if _, _, err := apply(t, "", map[string]string{"TRIMTAB_DRY_RUN": "maybe"}); err == nil || err.Error() != `TRIMTAB_DRY_RUN="maybe": want true or false` {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheDefaultFileMayBeMissing(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.yaml")
	if _, _, err := apply(t, "", map[string]string{"TRIMTAB_CONFIG": missing}); err == nil || !strings.Contains(err.Error(), missing) {
		t.Errorf("a named file that is missing gives %v", err)
	}
	if _, _, err := apply(t, "not: sound", nil, "--config="); err != nil {
		t.Errorf("naming no file gives %v", err)
	}
	flags := pflag.NewFlagSet("up", pflag.ContinueOnError)
	flags.String("config", missing, "")
	if _, err := Apply(flags, Keys{}, func(string) string { return "" }); err != nil {
		t.Errorf("a missing default gives %v", err)
	}
}
