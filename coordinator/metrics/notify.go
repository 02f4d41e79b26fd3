package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator/notify"
)

// Notifications reports on each receiver of --notify.
func Notifications(n *notify.Notifier) prometheus.Collector {
	c := &collector{}
	var (
		attempts = c.counter("notify_attempts_total", "Attempts to send a message.", "receiver", "scheme", "outcome")
		failing  = c.gauge("notify_failing", "1 if the latest attempt failed.", "receiver", "scheme")
		queued   = c.gauge("notify_queued_incidents", "Incidents that wait for the receiver.", "receiver", "scheme")
		dropped  = c.counter("notify_dropped_incidents_total", "Incidents that a full queue dropped.", "receiver", "scheme")
	)
	c.collect = func(out scrape) {
		for _, d := range n.Deliveries() {
			position, scheme := strconv.Itoa(d.Receiver.Position), d.Receiver.Scheme
			attempts(out, float64(d.Sent), position, scheme, "sent")
			attempts(out, float64(d.Failed), position, scheme, "failed")
			failing(out, oneIf(d.Failure != nil), position, scheme)
			queued(out, float64(d.Queued), position, scheme)
			dropped(out, float64(d.Dropped), position, scheme)
		}
	}
	return c
}
