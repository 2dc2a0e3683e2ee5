package ticks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/joblock/joblock/internal/jobrecord"
	"github.com/joblock/joblock/locker"
)

// Jobs with different targets may ask for one key. The first keeps it, and each other adds
// its target's name. A newer target of the same name is most likely the old one, emptied,
// so it takes the record over. If the old one is still in use, it moves to a key of its own.

var errOtherJob = errors.New("the key is another job's")

// findKey returns the job's record if it has one, and otherwise that of the key it asks for.
func (j *Job) findKey(ctx context.Context) (jobrecord.Record, error) {
	if j.Target == nil || j.hasKey {
		return j.load(ctx, j.Key)
	}
	j.askedKey = cmp.Or(j.askedKey, j.Key)
	target, targetErr := j.Target(ctx)
	if targetErr != nil { // it can go on for now, unless the key may be another's
		r, err := j.load(ctx, j.Key)
		if err == nil && r.Target.Name != "" {
			err = targetErr
		}
		return r, err
	}
	j.target = target
	for _, key := range slices.Compact([]string{j.privateKey(), j.namedKey()}) {
		if r, err := j.load(ctx, key); err != nil {
			return r, err
		} else if r.Version > 0 {
			j.Key = key
			return r, nil
		}
	}
	return j.load(ctx, j.Key)
}

func (j *Job) namedKey() string { return j.keyWith(j.target.Name) }

// privateKey is one that no other target can take over.
func (j *Job) privateKey() string {
	if j.target.Created == 0 {
		return j.namedKey()
	}
	return j.keyWith(fmt.Sprint(j.target.Name, ".", j.target.Created))
}

func (j *Job) keyWith(suffix string) string {
	key := j.askedKey + "@" + suffix
	if len(key) > locker.MaxKeyLen {
		key = fmt.Sprintf("%s@%.12x", key[:locker.MaxKeyLen/2], sha256.Sum256([]byte(key)))
	}
	return key
}

func (j *Job) isOtherJobs(r *jobrecord.Record, mark time.Time) bool {
	switch {
	case j.target.Name == "", j.Key == j.privateKey():
		return false
	case r.Target.Name == "":
		return j.FromCrontab && !mark.IsZero() && !isTickOf(j.Times, mark)
	}
	return r.Target.Name != j.target.Name || r.Target.Created > j.target.Created
}

// takeKey leaves word for the target whose record this was, if it was another's.
func (j *Job) takeKey(r *jobrecord.Record) {
	if j.target.Name == "" || j.target == r.Target {
		return
	}
	if r.Target.Name != "" {
		r.Displaced = jobrecord.Displaced{Target: r.Target, Settled: later(r.Settled, r.Since)}
	}
	r.Target = j.target
}

// leaveKey moves on from a key whose record is another job's.
func (j *Job) leaveKey(ctx context.Context, other jobrecord.Record, now time.Time) {
	otherKey := j.Key
	j.Key, j.hasKey = j.privateKey(), true
	if otherKey == j.askedKey && other.Target.Name != j.target.Name {
		j.Key = j.namedKey()
	}
	if other.Displaced.Target == j.target {
		j.displacedAt = other.Displaced.Settled
	} else if !j.FromCrontab && other.Next.Before(now.Add(-Grace)) { // as after a move to another Redis
		j.Locks.Logger().WarnContext(ctx, "joblock: an entry starts as a new job, beside one like it for another queue or Redis database, whose tick nobody has run",
			"job", j.Key, "other", otherKey, "tick", other.Next)
	}
}
