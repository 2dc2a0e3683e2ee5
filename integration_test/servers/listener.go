package servers

import (
	"errors"
	"net"
	"sync"
	"syscall"
)

// reopenableListener is a listener that can be shut and opened again on the same address.
type reopenableListener struct {
	addr  string
	admit func(*net.TCPConn)

	mu        sync.Mutex
	listener  net.Listener
	accepting sync.WaitGroup
}

func (d *reopenableListener) open() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listener != nil {
		return nil
	}
	var listener net.Listener
	var err error
	// A child that is being forked holds a copy of the previous listener until it calls exec.
	_ = await(func() error {
		if listener, err = net.Listen("tcp4", d.addr); errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	d.listener = listener
	d.accepting.Go(func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err == nil {
				d.admit(conn.(*net.TCPConn))
			}
		}
	})
	return nil
}

// shut returns after the last call of admit.
func (d *reopenableListener) shut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listener != nil {
		_ = d.listener.Close()
		d.accepting.Wait()
		d.listener = nil
	}
}
