package daemon

import (
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// notifySystemd says that the daemon is ready once it is first alive, and then feeds
// the watchdog whenever it is. Outside systemd it does nothing.
func notifySystemd(done <-chan struct{}, alive func() error) {
	state, pause := systemd.SdNotifyReady, 50*time.Millisecond
	for {
		if alive() == nil {
			if heard, err := systemd.SdNotify(false, state); !heard && err == nil {
				return
			} else if heard {
				state, pause = systemd.SdNotifyWatchdog, time.Second
			}
		}
		select {
		case <-done:
			return
		case <-time.After(pause):
		}
	}
}
