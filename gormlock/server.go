package gormlock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
)

const (
	showVariables = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('server_id','server_uuid','wsrep_on','version')"
	showCluster   = "SHOW GLOBAL STATUS WHERE Variable_name='wsrep_cluster_state_uuid'"
	// Without this, a Galera node answers before it has applied what the others have committed.
	awaitCluster = "SET SESSION wsrep_sync_wait=7"

	// onlyOnPrimary is part of each statement that writes or that can lead to a grant.
	// It is 1, or it overflows and fails the statement: read_only does not stop an
	// administrator, and a proxy may move a connection to another server. A replica that
	// replays the statement must pass. It has another ID too, but not our wait_timeout.
	onlyOnPrimary = "EXP(1000*IF(@@global.server_id=%d,CONCAT(@@read_only) NOT IN ('0','OFF'),@@wait_timeout=" + idleSeconds + "))"
)

var errNotPrimary = errors.New("the server is read-only, or no longer the primary")

// A server is the one at the other end of a connection.
type server struct {
	name      string // the same for all that are sure to have each other's commits
	version   string
	onPrimary string // its onlyOnPrimary
}

// identify also sets the connection up for Galera.
func (c conn) identify(ctx context.Context) (server, error) {
	values := map[string]string{}
	collect := func(rows *sql.Rows) error {
		var name, value string
		err := rows.Scan(&name, &value)
		values[name] = value
		return err
	}
	err := c.each(ctx, showVariables, collect)
	if err == nil && values["wsrep_on"] == "ON" {
		err = cmp.Or(c.exec(ctx, awaitCluster), c.each(ctx, showCluster, collect))
	}
	id, _ := strconv.ParseUint(values["server_id"], 10, 32) // every server has one
	return server{
		name:      cmp.Or(values["wsrep_cluster_state_uuid"], values["server_uuid"], values["server_id"]),
		version:   values["version"],
		onPrimary: fmt.Sprintf(onlyOnPrimary, id),
	}, err
}

// ifPrimary is value, in a statement that must fail on any other server.
func (c conn) ifPrimary(value string) string {
	return "IF(" + c.server.onPrimary + "," + value + ",NULL)"
}

// ping also closes a connection to a server that is not the primary. If that became
// one again, the connection would not know of the failovers in between.
func (c conn) ping(ctx context.Context) error {
	err := c.exec(ctx, "SELECT "+c.server.onPrimary)
	if serverError(err) == errOverflow {
		c.close()
		return nil
	}
	return err
}
