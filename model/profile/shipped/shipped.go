// Package shipped embeds the profiles of the SocialNetwork and TrainTicket benchmarks, which the synthetic
// services and the simulator replay. A test in deploy/twin/play derives them from public traces.
package shipped

import "embed"

// Profiles has socialnetwork.json and trainticket.json.
//
//go:embed *.json
var Profiles embed.FS
