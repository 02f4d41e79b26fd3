package gossip

import (
	"net"
	"time"

	"github.com/hashicorp/memberlist"
)

// timedTransport bounds a whole stream. memberlist bounds only the dial of a
// reliable send, which a peer that freezes would otherwise hold up for good.
type timedTransport struct{ *memberlist.NetTransport }

func (t timedTransport) DialAddressTimeout(a memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := t.NetTransport.DialAddressTimeout(a, timeout)
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(timeout)) // it fails only on a closed connection
	}
	return conn, err
}

func create(c *memberlist.Config) (*memberlist.Memberlist, error) {
	config := &memberlist.NetTransportConfig{BindAddrs: []string{c.BindAddr}, BindPort: c.BindPort, Logger: c.Logger}
	transport, err := memberlist.NewNetTransport(config)
	// The TCP port that the kernel picks may be taken for UDP.
	for tries := 10; err != nil && c.BindPort == 0 && tries > 0; tries-- {
		transport, err = memberlist.NewNetTransport(config)
	}
	if err != nil {
		return nil, err
	}
	c.Transport, c.BindPort, c.AdvertisePort = timedTransport{transport}, transport.GetAutoBindPort(), transport.GetAutoBindPort()
	list, err := memberlist.Create(c)
	if err != nil {
		_ = transport.Shutdown() // it never fails
	}
	return list, err
}
