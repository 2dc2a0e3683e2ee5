package servers

import (
	"fmt"
	"os"
	"path/filepath"
)

// seededTransfer stands in for a copy of the data to a joining node, which would need
// another server. The node has the seed's data, and Galera itself sends the rest.
const seededTransfer = `#!/bin/sh
state=$(awk '/^uuid:/ { uuid = $2 } /^seqno:/ { print uuid ":" $2 }' "$SEED/grastate.dat")
case "$*" in
*joiner*) echo "ready 127.0.0.1:0"; echo "$state" ;;
*) echo "done $state" ;;
esac
`

// StartGalera starts a cluster of three MariaDB nodes, and waits until all take writes.
func StartGalera(tb TB) (nodes []*MySQL) {
	tb.Helper()
	const provider = "/usr/lib/galera/libgalera_smm.so"
	_, err := os.Stat(provider)
	must(tb, "find Galera, which is Debian's package galera-4", err)
	cluster := "gcomm://"
	dir := tempDir(tb, "galera")
	seed := filepath.Join(dir, "data")
	must(tb, "write the transfer script", os.WriteFile(filepath.Join(dir, "wsrep_sst_seeded"), []byte(seededTransfer), 0o700))
	var copyData func(dir string) error
	for i := range 3 {
		group, catchUp := reservePort(tb), reservePort(tb)
		opts := MySQLOptions{env: []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "SEED=" + seed}, Args: []string{
			"--wsrep-on", "--wsrep-provider=" + provider, "--binlog-format=ROW", "--innodb-autoinc-lock-mode=2", "--innodb-flush-log-at-trx-commit=2",
			"--wsrep-cluster-address=" + cluster, "--wsrep-node-address=" + group.addr(), fmt.Sprint("--server-id=", i+1),
			"--wsrep-sst-method=seeded",
			"--wsrep-provider-options=gcache.size=16M;gmcast.listen_addr=tcp://" + group.addr() + ";ist.recv_addr=" + catchUp.addr(),
		}}
		node := startMySQL(tb, opts, copyData)
		if i == 0 {
			node.createUser(tb)
			node.Stop() // only then do its files say how far it has got
			must(tb, "copy the first node's data", os.CopyFS(seed, os.DirFS(node.data)))
			copyData = func(dir string) error { return os.CopyFS(dir, os.DirFS(seed)) }
			cluster += group.addr()
			node.Start()
		}
		must(tb, "wait for a Galera node", await(node.isSynced))
		nodes = append(nodes, node)
	}
	return nodes
}

func (m *MySQL) isSynced() error {
	var name, state string
	if err := m.Admin.QueryRow("SHOW STATUS LIKE 'wsrep_local_state_comment'").Scan(&name, &state); err != nil || state == "Synced" {
		return err
	}
	return fmt.Errorf("%s is %s", m.Addr, state)
}
