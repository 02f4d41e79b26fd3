package config

import (
	"maps"
	"slices"
)

// Summary lists the options that are not at their defaults.
type Summary struct {
	Settings []Override `json:"settings"`
}

// Override is one such option, with the commands that it applies to.
type Override struct {
	Option string `json:"option"`
	// Source is file or variable. Values are left out, since one may be a secret.
	Source   string   `json:"source"`
	Commands []string `json:"commands"`
}

// Add notes the options that were set for one command.
func (c *Summary) Add(command string, sources Sources) {
	for _, option := range slices.Sorted(maps.Keys(sources)) {
		at := slices.IndexFunc(c.Settings, func(s Override) bool { return s.Option == option })
		if at >= 0 {
			c.Settings[at].Commands = append(c.Settings[at].Commands, command)
		} else if option != FileFlag {
			c.Settings = append(c.Settings, Override{option, sources[option].String(), []string{command}})
		}
	}
}
