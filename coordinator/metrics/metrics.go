// Package metrics holds the coordinator's Prometheus collectors. They work their values out
// at each scrape, so a coordinator that is not scraped pays nothing, and the series of a
// service go when the service does.
package metrics

import (
	"fmt"
	"hash/crc32"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/model"
)

// collector is a prometheus.Collector that describes the metrics that were declared on it.
type collector struct {
	descs   []*prometheus.Desc
	collect func(scrape)
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) { c.collect(out) }

type scrape = chan<- prometheus.Metric

// metric adds one series to a scrape.
type metric func(out scrape, value float64, labels ...string)

func (c *collector) gauge(name, help string, labels ...string) metric {
	return c.declare(prometheus.GaugeValue, name, help, labels)
}

func (c *collector) counter(name, help string, labels ...string) metric {
	return c.declare(prometheus.CounterValue, name, help, labels)
}

func (c *collector) declare(kind prometheus.ValueType, name, help string, labels []string) metric {
	desc := prometheus.NewDesc("trimtab_"+name, help, labels, nil)
	c.descs = append(c.descs, desc)
	return func(out scrape, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, kind, value, sanitize(labels)...)
	}
}

// sanitize shortens long label values, and repairs those that are not UTF-8, on which the client
// library panics. Values stay distinct, since two equal series would fail the whole scrape.
func sanitize(labels []string) []string {
	for i, label := range labels {
		if !utf8.ValidString(label) {
			label = fmt.Sprintf("%s-%08x", strings.ToValidUTF8(label, "\uFFFD"), crc32.ChecksumIEEE([]byte(label)))
		}
		labels[i] = model.BoundName(label)
	}
	return labels
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
