package locker

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/joblock/joblock/internal/jobrecord"
)

// RecordLife is how long after its next tick a job that no replica attends to is forgotten.
const RecordLife = 90 * 24 * time.Hour

// JobRecords is for this module's schedulers. Programs use [Locker.Jobs].
func (l *Locker) JobRecords() jobrecord.Store { return jobRecords{l} }

type jobRecords struct{ *Locker }

func (l jobRecords) Holder() string { return l.holder }

func (l jobRecords) Mark(ctx context.Context, key string) (mark, now time.Time, err error) {
	if mark, now, err = l.callMark(ctx, key, time.Time{}, false); err != nil {
		err = storeError("read the last tick of", key, err)
	}
	return mark, now, err
}

func (l jobRecords) Load(ctx context.Context, key string) (jobrecord.Record, error) {
	stored, err := l.swap(ctx, Record{Key: key}, false)
	return decodeRecord(stored), err
}

func (l jobRecords) Save(ctx context.Context, key string, r jobrecord.Record) (_ jobrecord.Record, saved bool, err error) {
	r.Writer = l.id
	data, err := json.Marshal(r)
	if err != nil {
		return r, false, storeError("encode the record of", key, err)
	}
	stored, err := l.swap(ctx, Record{Key: key, Version: r.Version + 1, Data: data, KeepUntil: r.KeepUntil}, true)
	return decodeRecord(stored), bytes.Equal(stored.Data, data), err
}

func (l jobRecords) swap(ctx context.Context, r Record, retry bool) (stored Record, err error) {
	err = l.callStore(ctx, r.Key, retry, func(ctx context.Context) (err error) {
		stored, err = l.session.SwapRecord(ctx, r)
		return err
	})
	if err != nil {
		return Record{}, storeError("use the record of", r.Key, err)
	}
	return stored, nil
}

// decodeRecord takes data that cannot be read for an empty record, so that it stops no job.
func decodeRecord(stored Record) (r jobrecord.Record) {
	if json.Unmarshal(stored.Data, &r) != nil {
		r = jobrecord.Record{}
	}
	r.Version, r.KeepUntil = stored.Version, stored.KeepUntil
	return r
}
