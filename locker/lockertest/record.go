package lockertest

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

func (s bareSession) swap(r locker.Record) locker.Record {
	s.r.Helper()
	stored, err := s.SwapRecord(s.r.ctx, r)
	require.NoError(s.r, err)
	return stored
}

func recordIsReplacedOnlyByItsNextVersion(r *fixture) {
	a, b := r.openSession(), r.openSession()
	key, keep := r.key+" *'\xff/", time.Now().Add(time.Hour).Truncate(time.Second)
	assert.Zero(r, a.swap(locker.Record{Key: key}).Version)
	first := locker.Record{Key: key, Version: 1, Data: []byte("1 \x00'\xff\n"), KeepUntil: keep}
	for _, stored := range []locker.Record{a.swap(first), a.swap(first), b.swap(locker.Record{Key: key, Version: 3}), b.swap(locker.Record{Key: key})} {
		assert.Equal(r, []any{first.Version, first.Data, keep.Unix()}, []any{stored.Version, stored.Data, stored.KeepUntil.Unix()})
	}

	var winners atomic.Int64
	r.together(8, func(i int) error {
		data := fmt.Append(nil, i)
		stored, err := []bareSession{a, b}[i%2].SwapRecord(r.ctx, locker.Record{Key: key, Version: 2, Data: data, KeepUntil: keep})
		if bytes.Equal(stored.Data, data) {
			winners.Add(1)
		}
		return err
	})
	assert.EqualValues(r, 1, winners.Load())

	a.swap(locker.Record{Key: r.key + " x", Version: 1, Data: []byte("other"), KeepUntil: keep})
	records, err := b.Records(r.ctx, r.key+" *")
	require.NoError(r, err)
	require.Len(r, records, 1)
	assert.Equal(r, []any{key, int64(2)}, []any{records[0].Key, records[0].Version})
}

func recordThatHasRunOutIsSweptWithItsOldMark(r *fixture) {
	s := r.openSession()
	marks := map[string]time.Time{"old": time.Now().Add(-2 * locker.RecordLife), "recent": time.Now().Add(-time.Hour)}
	for name, mark := range marks {
		_, _, err := s.Mark(r.ctx, r.key+name, mark)
		require.NoError(r, err)
		s.swap(locker.Record{Key: r.key + name, Version: 1, Data: []byte("{}"), KeepUntil: time.Now().Add(-time.Hour)})
	}
	s.swap(locker.Record{Key: r.key + "kept", Version: 1, Data: []byte("{}"), KeepUntil: time.Now().Add(time.Hour)})

	l := r.open() // a store sweeps when it is opened
	r.until("the sweep", func() bool {
		records, err := s.Records(r.ctx, r.key)
		require.NoError(r, err)
		old, err := l.LastTick(r.ctx, r.key+"old")
		require.NoError(r, err)
		return len(records) == 1 && old.IsZero()
	})
	recent, err := l.LastTick(r.ctx, r.key+"recent")
	require.NoError(r, err)
	assert.False(r, recent.IsZero())
}
