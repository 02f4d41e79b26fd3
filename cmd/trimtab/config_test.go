package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"trimtab/test/testenv"
)

func (s *shell) config(text string) {
	s.env["TRIMTAB_CONFIG"] = filepath.Join(s.dir, "config.yaml")
	must(s.t, os.WriteFile(s.env["TRIMTAB_CONFIG"], []byte(text), 0o600))
}

func TestConfigIsCheckedForEveryDaemon(t *testing.T) {
	s := newShell(t)
	delete(s.env, "TRIMTAB_ADDR")
	s.expect("config", 0, "at its default")
	s.config("join: [a, b]\nclasses:\n  - x=2\n  - y=1\ncoordinator:\n  listen: 7390\n")
	s.expect("config", 0, "join", "agent, coordinator", "gateway, up")
	s.config("log-level: info\ncoordinator:\n  window: 1h\n")
	s.expect("config", 2, `config.yaml:3: window: "1h": want a time from 2s to 60s`)
	s.expect("config Agent", 0, "log-level")
	s.expect("config --config "+os.DevNull, 0, "at its default")
	s.expect("config status", 2, "want agent, coordinator, gateway or up")
	for file, fault := range map[string]string{
		"tls-listen: 7443":                     "needs --tls-cert",
		"tls-listen: 7443\ntls-cert: /no/such": "no such file",
		"routes: [platinum=/x]":                "for gateway: ",
		"up:\n  state-dir: /srv":               "move it to the top level",
		"gateway-cert: /no/such":               "read --gateway-cert",
	} {
		s.config(file)
		s.expect("config", 2, fault)
	}
	s.config("gateway-listen: off")
	s.expect("config", 0, "sound", "gateway, up")
}

// Each example is tried as a user would: by taking away the # before it.
func TestTheShippedConfigAndTheManualsAreSound(t *testing.T) {
	s := newShell(t)
	delete(s.env, "TRIMTAB_ADDR")
	shipped, err := os.ReadFile("../../deploy/package/config.yaml")
	must(t, err)
	s.config(string(shipped))
	s.expect("config", 0, "at its default")
	cert := testenv.Certificate(t)
	withCert := strings.NewReplacer("/etc/trimtab/cert.pem", cert, "/etc/trimtab/key.pem", cert).Replace
	s.config(withCert(regexp.MustCompile(`(?m)^( *)#(\S)`).ReplaceAllString(string(shipped), "$1$2")))
	s.expect("config", 0, "dry-run", "tls-cert")

	for _, page := range []string{"configuration", "install", "notifications", "api"} {
		text, err := os.ReadFile("../../docs/" + page + ".md")
		must(t, err)
		examples := regexp.MustCompile("(?s)```yaml\n(# /etc/trimtab/config.yaml.*?)```").FindAllStringSubmatch(string(text), -1)
		for _, example := range examples {
			s.config(withCert(example[1]))
			s.expect("config", 0, "SET BY")
		}
		if len(examples) == 0 {
			t.Errorf("%s.md has no example", page)
		}
	}
}

func TestTheManualNamesOnlyRealFlags(t *testing.T) {
	text, err := os.ReadFile("../../docs/configuration.md")
	must(t, err)
	options := " " + strings.Join(keysOf((&app{}).command()).Options, " ") + " "
	for _, flag := range regexp.MustCompile("`--([a-z-]+)").FindAllStringSubmatch(string(text), -1) {
		if !strings.Contains(options, " "+flag[1]+" ") {
			t.Errorf("there is no --%s", flag[1])
		}
	}
	for option := range strings.FieldsSeq(options) {
		if strings.Contains(option, "max-") && option != "max-moves" && !strings.Contains(string(text), "`--"+option+"`") {
			t.Errorf("the input limits lack --%s", option)
		}
	}
}
