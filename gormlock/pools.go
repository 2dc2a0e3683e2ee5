package gormlock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"time"
)

// pools connect as the application's pool does, and share no connection with it.
// In that one we would queue behind handlers that are waiting for our locks, and
// after a failover be given each of its dead connections in turn.
type pools struct {
	pinned       *sql.DB // keeps no idle connection, so each is new
	listeners    *sql.DB
	maxListeners int
}

func newPools(app *sql.DB) (*pools, error) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if _, err := app.Conn(ended); !errors.Is(err, context.Canceled) {
		return nil, err // it is closed
	}
	// database/sql has no getter for it, and a DSN would lose the dialer and the credentials' hook.
	field := reflect.ValueOf(app).Elem().FieldByName("connector")
	if !field.IsValid() || field.Type() != reflect.TypeFor[driver.Connector]() {
		return nil, errors.New("this version of Go's database/sql is not supported")
	}
	// The wrapper hides any Close method, which closing our pools would call.
	connector := struct{ driver.Connector }{*(*driver.Connector)(field.Addr().UnsafePointer())}

	p := &pools{pinned: sql.OpenDB(connector), listeners: sql.OpenDB(connector), maxListeners: maxListeners}
	if limit := app.Stats().MaxOpenConnections; limit > 0 { // the server may have few to spare
		p.maxListeners = min(maxListeners, limit/4)
	}
	p.pinned.SetMaxIdleConns(0)
	p.listeners.SetConnMaxIdleTime(time.Minute)
	p.dropIdleListeners()
	return p, nil
}

func (p *pools) dropIdleListeners() {
	p.listeners.SetMaxIdleConns(0)
	p.listeners.SetMaxIdleConns(p.maxListeners)
}

// close has nothing to report: a connection that fails to close is gone all the same.
func (p *pools) close() {
	_ = p.pinned.Close()
	_ = p.listeners.Close()
}
