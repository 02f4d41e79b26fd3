// Package shipped holds the profiles of SocialNetwork and TrainTicket that the twins
// and the simulator play. A test in deploy/twin/play derives them from public traces.
package shipped

import "embed"

// Profiles has socialnetwork.json and trainticket.json.
//
//go:embed *.json
var Profiles embed.FS
