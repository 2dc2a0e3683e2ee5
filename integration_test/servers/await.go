package servers

import (
	"fmt"
	"time"
)

const (
	// waitTimeout bounds every wait for a server. It is generous because a loaded machine is no failure.
	waitTimeout = 90 * time.Second
	// probeTimeout bounds one question to a server, which may be paused.
	probeTimeout = time.Second
)

// await polls check until it returns nil, and otherwise returns its last error once waitTimeout has run out.
func await(check func() error) error {
	deadline := time.Now().Add(waitTimeout)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up after %v: %w", waitTimeout, err)
		}
		time.Sleep(pause)
	}
}
