package main

import (
	"os"
	"testing"
)

func TestCommandsTakeSeveralComposeFiles(t *testing.T) {
	s := newShell(t)
	t.Chdir(t.TempDir())
	s.expect("check", 1, "name the file with --file")
	for name, text := range map[string]string{
		"compose.yaml":          "services:\n  web: {mem_limit: 1g, labels: {trimtab.enable: true, trimtab.memory.max: '${MAX:-512m}'}}",
		"compose.override.yaml": "services:\n  web:\n    mem_limit: 256m",
		"removed.yml":           "services:\n  web: !reset null",
		"prod.env":              "MAX=2g",
	} {
		must(t, os.WriteFile(name, []byte(text), 0o644))
	}
	const merged, alone = "256 MiB (256 MiB to 512 MiB)", "compose.yaml:2: error: service web: trimtab.memory.max"
	s.expect("check", 0, merged)
	s.expect("check compose.yaml compose.override.yaml", 0, merged)
	s.expect("check -f compose.yaml -f compose.override.yaml", 0, merged)
	s.expect("check compose.override.yaml compose.yaml", 1, alone)
	s.expect("check compose.yaml --env-file prod.env", 0, "1 GiB (1 GiB to 2 GiB)")
	s.expect("check removed.yml", 0, "Valid, with no service")
	s.expect("recommend --format compose -f compose.yaml -f missing.yml", 1, "missing.yml")
	s.expect("plan compose.yaml missing.yml", 1, "missing.yml")
	s.expect("plan --apply -f compose.yaml", 2, "--apply takes no file")
	s.expect("plan --consolidate compose.yaml", 2, "--consolidate takes no file")
	s.expect("plan --tolerate 2", 2, "goes with --consolidate")
	s.expect("plan --consolidate --tolerate -1", 2, "from 0 to 100")
	s.expect("plan --consolidate --force", 2, "goes with --consolidate --apply")
	s.env["TRIMTAB_FILE"] = "compose.override.yaml"
	s.expect("check removed.yml --format json", 0, `"file": "removed.yml"`)
}
