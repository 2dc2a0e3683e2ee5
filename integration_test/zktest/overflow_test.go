package zktest

import (
	"encoding/binary"
	"hash/adler32"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/integration_test/setups"
)

// lastSequence is the highest that a claim may keep.
const lastSequence = 2_100_000_000

// writeSnapshot gives a server the nodes down to /worn/locks/key, whose next
// child gets this sequence number.
func writeSnapshot(t *testing.T, dataDir string, sequence uint32) {
	const minusOne = ^uint64(0)
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint32(b, uint32(len(s))), s...) }

	b := be.AppendUint64(be.AppendUint32([]byte("ZKSN"), 2), minusOne) // version, database
	b = be.AppendUint32(be.AppendUint32(b, 0), 0)                      // sessions, ACLs
	for _, path := range []string{"", "/zookeeper", "/zookeeper/quota", "/worn", "/worn/locks", "/worn/locks/key"} {
		b = be.AppendUint64(text(text(b, path), ""), minusOne) // no data, open to all
		b = append(b, make([]byte, 4*8+4)...)                  // czxid, mzxid, ctime, mtime, version
		b = be.AppendUint32(b, sequence)                       // cversion
		b = append(b, make([]byte, 4+2*8)...)                  // aversion, owner, pzxid
	}
	// A child that is no claim keeps the sweep from deleting the key's node first.
	b = append(be.AppendUint64(text(text(b, "/worn/locks/key/pin"), ""), minusOne), make([]byte, 6*8+3*4)...)
	b = text(b, "/")
	b = text(be.AppendUint64(b, uint64(adler32.Checksum(b))), "/")

	require.NoError(t, os.Mkdir(filepath.Join(dataDir, "version-2"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dataDir, "version-2", "snapshot.1"), b, 0o600))
}

func (p ownServer) exhaustSequence(t *testing.T) {
	spec := setups.OfZooKeeper(p.ZooKeeper)
	spec.Namespace = "worn"
	nodes := openTree(t, spec)
	nodes.create("/format", "1", zk.FlagPersistent)
	c := holdAndWait(t, open(t, spec), open(t, spec), "key")
	nodes.deleteAll("/locks/key/pin")
	require.Regexp(t, "-2100000000$", nodes.line("key")[1])

	// The newcomer's node is made and deleted, while those in line keep their turn.
	_, before := nodes.get("/locks/key")
	newcomer := lockLater(t, open(t, spec), "key")
	eventually(t, "the newcomer has been turned away", func() bool {
		_, now := nodes.get("/locks/key")
		return now.Cversion != before.Cversion && now.NumChildren == 2
	})
	c.requireSurvived(t)
	emptied := time.Now()
	require.NoError(t, c.next().Unlock())

	entered := newcomer()
	t.Logf("recovered in %v", entered.at.Sub(emptied))
	assert.Greater(t, entered.Fence(), c.next().Fence())
	assert.Regexp(t, "-0000000000$", nodes.line("key")[0])
}
