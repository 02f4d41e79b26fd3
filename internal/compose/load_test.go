package compose

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"pgregory.net/rapid"

	"trimtab/internal/config"
	"trimtab/model"
)

// tree holds the text of some files, by path.
type tree map[string]string

func (files tree) write(t interface{ Fatal(...any) }) {
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

// inTree changes to a new directory called shop that holds the files.
func inTree(t *testing.T, files tree, named ...string) Input {
	t.Chdir(t.TempDir())
	tree{"shop/README": ""}.write(t)
	t.Chdir("shop")
	files.write(t)
	return Input{Files: named, Stdin: strings.NewReader(files["-"]), Lookup: environment, Limit: config.MaxBytes}
}

// summary lists each service's class and memory limit, and then where each finding is.
func summary(r Result) string {
	var parts []string
	for _, s := range r.Services {
		parts = append(parts, fmt.Sprintf("%s %s %d", s.Name, s.Labels.Class, s.Declared.Memory.Or(0)/model.MiB))
	}
	for _, f := range r.Findings {
		parts = append(parts, strings.TrimSpace(fmt.Sprintf("%s %s:%d %s", f.Level, f.File, f.Line, f.Service)))
	}
	return strings.Join(parts, ", ")
}

func TestProjectsAreReadAsComposeReadsThem(t *testing.T) {
	const (
		gold    = "{image: a, mem_limit: 64m, labels: {trimtab.enable: true, trimtab.class: gold}}"
		base    = "services:\n  web: " + gold + "\n"
		varied  = "{mem_limit: '${SIZE:-1m}', labels: [trimtab.enable=true, 'trimtab.class=${CLASS}']}"
		bad     = "services:\n  web:\n    labels:\n      - trimtab.enable=true\n      - trimtab.slo=200\n"
		sized   = "services: {web: {mem_limit: 32m}}"
		extends = "services:\n  web: {extends: {file: lib/b.yml, service: web}}"
	)
	for _, test := range []struct {
		name, named string
		files       tree
		want        string
	}{
		{"a limit reset alone", "a", tree{"a": "services: {web: {mem_limit: !reset null}}"}, "web silver 0"},
		{"a service reset alone", "a", tree{"a": "services: {web: !reset null}"}, ""},
		{"a limit reset", "a b", tree{"a": base, "b": "services: {web: {mem_limit: !reset 0}}"}, "web gold 0"},
		{"a service reset", "a b", tree{"a": base, "b": "services: {web: !reset {}, db: }"}, "db silver 0"},
		{"a label reset", "a b", tree{"a": base, "b": "services: {web: {labels: {trimtab.class: !reset null}}}"}, "web silver 64"},
		{"a reset in an anchor", "a b", tree{"a": base, "b": "x-a: &a {mem_limit: !reset null}\nservices: {web: {<<: *a}}"}, "web gold 0"},
		{"labels overridden", "a b", tree{"a": base, "b": "services: {web: {labels: !override [other=1]}}"}, "web silver 64"},
		{"a service overridden", "a b", tree{"a": base, "b": "services: {web: !override {image: b, labels: !reset []}}"}, "web silver 0"},
		{"a limit overridden", "a b", tree{"a": base, "b": "services: {web: {mem_limit: !override 8m}}"}, "web gold 8"},
		{"a list over a mapping", "a b", tree{"a": base, "b": "services: {web: {labels: [trimtab.class=bronze]}}"}, "web bronze 64"},
		{"a bad label put right", "a b", tree{"a": bad, "b": "services: {web: {labels: {trimtab.slo: 1s}}}"}, "web silver 0"},
		{"a bad label that stays", "a b", tree{"a": bad, "b": sized}, "web silver 32, error a:5 web"},
		{"overrides with no service", "a b c", tree{"a": base, "b": "# nothing", "c": "networks: {a: }"}, "web gold 64"},
		{"standard input", "a -", tree{"a": base, "-": bad}, "web gold 64, error <stdin>:5 web"},
		{"several documents", "a", tree{"a": base + "---\n" + bad + "---\n" + sized}, "web gold 32, error a:8 web"},

		{"default files", "", tree{"docker-compose.yml": base, "docker-compose.override.yml": sized}, "web gold 32"},
		{"default files above", "", tree{"../compose.yaml": bad}, "web silver 0, error ../compose.yaml:5 web"},
		{"no override for a named file", "compose.yaml", tree{"compose.yaml": base, "compose.override.yaml": sized}, "web gold 64"},
		{"COMPOSE_FILE", "", tree{"compose.yaml": bad, ".env": "COMPOSE_FILE=a:b", "a": base, "b": sized}, "web gold 32"},
		{"the environment over .env", "sub/a", tree{"sub/a": "services: {web: " + varied + "}", "sub/.env": "CLASS=gold\nSIZE=\"8m\" # small"}, "web batch 8"},
		{"a directory called .env", "a", tree{"a": base, ".env/bin": ""}, "web gold 64"},
		{"the project's name", "a", tree{"a": "name: gold\nservices: {web: {labels: [trimtab.enable=true, trimtab.class=$COMPOSE_PROJECT_NAME]}}"}, "web gold 0"},
		{"profiles", "a", tree{"a": bad + "    profiles: [debug]"}, "web silver 0, error a:5 web"},

		{"extends in the file", "a", tree{"a": base + "  api: {extends: web, mem_limit: 8m}"}, "web gold 64, api gold 8"},
		{"extends through two files", "a", tree{
			"a": extends, "lib/c.yml": bad,
			"lib/b.yml": "services:\n  web: {extends: {file: c.yml, service: web}, mem_limit: 8m}\n  unused: {extends: {file: missing, service: a}}",
		}, "web silver 8, error lib/c.yml:5 web"},
		{"extends beside an override", "a sub/b", tree{"a": sized, "sub/b": extends, "sub/lib/b.yml": base}, "web gold 64"},
		{"extends in a cycle", "a", tree{"a": extends, "lib/b.yml": "services: {web: {extends: {file: ../a, service: web}}}"}, "error a:0"},
		{"include", "a", tree{"a": "include: [sub/b]\n" + base, "sub/b": "services: {db: " + varied + "}", "sub/.env": "SIZE=8m"}, "db batch 8, web gold 64"},
		{"include in full", "a", tree{
			"a": "include: [{path: [sub/b, c], project_directory: ., env_file: my.env}]", "my.env": "SIZE=8m",
			"sub/b": extends, "lib/b.yml": bad, "c": "services: {web: {mem_limit: $SIZE}}",
		}, "web silver 8, error lib/b.yml:5 web"},
		{"include twice", "a", tree{"a": "include: [b, c]", "b": "include: [c]", "c": base}, "web gold 64"},
		{"include and override", "a b", tree{"a": "include: [c]", "b": sized, "c": base}, "web gold 32"},
		{"include in a cycle", "a", tree{"a": "include: [b]", "b": "\ninclude: [a]"}, "error a:1"},
		{"label files", "a", tree{
			"a": "include: [sub/b]", "sub/b": "services: {web: {label_file: [one, two], labels: [trimtab.class=gold]}}",
			"sub/one": "trimtab.enable=perhaps\ntrimtab.class=wrong", "sub/two": "# a comment\ntrimtab.enable=true\ntrimtab.slo=200",
		}, "web gold 0, error sub/two:3 web"},

		{"version 1", "a b", tree{"a": "web: " + gold, "b": "web: {mem_limit: 0x800000}"}, "web gold 8"},
		{"several merge keys", "a", tree{"a": "x-a: &a " + gold + "\nx-b: &b {mem_limit: 8m}\nservices:\n  one:\n    <<: *a\n    <<: *b\n  two: {<<: [*a, *b]}"}, "one gold 8, two gold 64"},
		{"a key repeated for Compose 1.29", "a", tree{"a": "version: '2.4'\nservices:\n  web:\n    mem_limit: 1m\n    mem_limit: 8m"}, "web silver 8, warning a:5"},
		{"faults in other keys", "a", tree{"a": extends, "lib/b.yml": base + "---\nx-a: {1: 2}\nservices:\n  web:\n    " + strings.Join([]string{
			"env_file: missing.env", "ports: ['${UNSET}:${UNSET}']", "volumes: ['${UNSET:?}:/data']", "command: echo ${", "depends_on: [nowhere]",
			"privileged: $UNSET", "environment: {A: 1, A: 2}", "from_a_later_version: true",
		}, "\n    ")}, "web gold 64"},
	} {
		t.Run(test.name, func(t *testing.T) {
			temp := t.TempDir()
			t.Setenv("TMPDIR", temp)
			result, err := Check(inTree(t, test.files, strings.Fields(test.named)...))
			if got := summary(result); err != nil || got != test.want || result.Valid == strings.Contains(got, "error") {
				t.Errorf("got %q, want %q: %v %+v", got, test.want, err, result.Findings)
			}
			if left, _ := os.ReadDir(temp); len(left) > 0 || strings.Contains(fmt.Sprint(result), temp) {
				t.Errorf("the copies show: %v in %+v", left, result.Findings)
			}
		})
	}
}

func TestEveryFileHasTheSizeLimit(t *testing.T) {
	for _, large := range []string{"a", "included", "extended", ".env", "sub/.env"} {
		files := tree{
			"a": "include: [included, sub/b]\nservices: {web: {extends: {file: extended, service: a}}}", "extended": "services: {a: }", "included": "", "sub/b": "",
		}
		files[large] += "\n#" + strings.Repeat("-", 1024)
		in := inTree(t, files, "a")
		if result, err := Check(in); err != nil || !result.Valid {
			t.Errorf("%s inside the limit: %v %+v", large, err, result.Findings)
		}
		in.Limit = model.KiB
		if _, err := Check(in); !errors.Is(err, config.ErrTooLarge) || !strings.HasPrefix(err.Error(), large) {
			t.Errorf("%s past the limit: %v", large, err)
		}
	}
}

func TestRemoteFilesAreNotFetched(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ConnState = func(net.Conn, http.ConnState) { t.Error("the server was called") }
	server.Start()
	defer server.Close()
	result := check(t, fmt.Sprintf("include: [%s/a.git, oci://%s/a]\nservices:\n  web: {extends: {file: %[1]s/b.git, service: a}}", server.URL, server.Listener.Addr()))
	if got, want := summary(result), "web silver 0, warning <stdin>:1, warning <stdin>:3 web"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// The copies hold references and few keys, and must merge as the originals do.
func TestCopiesMergeAsTheOriginalsDo(t *testing.T) {
	in := inTree(t, nil, "a", "b", "c")
	rapid.Check(t, func(t *rapid.T) {
		oneOf := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }
		service := func(extra ...string) string {
			class, size := oneOf("gold", "bronze", "batch"), oneOf("8m", "16m", "1g")
			if oneOf("", "", "", "override") != "" {
				return "!override {image: a, " + oneOf("", "mem_limit: "+size+", ") + oneOf("", "labels: []", "labels: [trimtab.class="+class+"]") + "}"
			}
			return "{image: a, " + oneOf(append(extra, "")...) +
				oneOf("", "mem_limit: "+size+", ", "mem_limit: !reset null, ", "mem_limit: !override "+size+", ") +
				oneOf("", "labels: {trimtab.class: "+class+"}", "labels: [trimtab.class="+class+"]", "labels: {trimtab.class: !reset null}",
					"labels: !reset []", "labels: !override {a: b}", "labels: [a=b]") + "}"
		}
		files := tree{"base": "services: {base: " + service() + "}", "included": "services: {db: " + service() + "}"}
		for _, name := range in.Files {
			files[name] = oneOf("", "include: [included]\n") + "services: {web: " + service("extends: {file: base, service: base}, ") + oneOf("", ", db: "+service(), ", db: !reset null") + "}"
		}
		files.write(t)
		whole, err := loader.LoadWithContext(t.Context(), types.ConfigDetails{WorkingDir: ".", ConfigFiles: types.ToConfigFiles(in.Files)},
			func(o *loader.Options) { o.SetProjectName("shop", true); o.SkipValidation = true })
		if err != nil {
			t.Fatal(err)
		}
		result, err := Check(in)
		if err != nil || !result.Valid || len(result.Services) != len(whole.Services) {
			t.Fatalf("%v: got %+v, %v", files, result, err)
		}
		for _, got := range result.Services {
			want := whole.Services[got.Name]
			classes := []string{string(got.Labels.Class), strings.Replace(string(got.Labels.Class), "silver", "", 1)}
			if got.Declared.Memory.Or(0) != model.Bytes(want.MemLimit) || !slices.Contains(classes, want.Labels["trimtab.class"]) {
				t.Fatalf("%v: got %+v, want %v and %v", files, got, want.MemLimit, want.Labels)
			}
		}
	})
}

func TestTheDefaultEnvFileIsReadAsComposeReadsIt(t *testing.T) {
	const file = "services: {web: {mem_limit: '${SIZE:-1m}'}}"
	check := func(in Input, want string) {
		t.Helper()
		if got, err := Check(in); err != nil || summary(got) != want {
			t.Errorf("got %q, %v; want %q", summary(got), err, want)
		}
	}
	disabled := inTree(t, tree{"compose.yaml": file, ".env": "SIZE=8m"})
	disabled.Lookup = disabled.Lookup.or(map[string]string{"COMPOSE_DISABLE_ENV_FILE": "1"})
	check(disabled, "web silver 1")

	piped := inTree(t, tree{"compose.yaml": file})
	if err := syscall.Mkfifo(".env", 0o600); err != nil {
		t.Fatal(err)
	}
	go func() { _ = os.WriteFile(".env", []byte("SIZE=8m"), 0) }() // the check fails if this does
	check(piped, "web silver 8")
}
