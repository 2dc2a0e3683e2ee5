package lockertest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// clockSlack is how far a store's clock, and its rounding, may be from the suite's.
const clockSlack = 100 * time.Millisecond

func listMatchesItsPrefixAsBytes(r *fixture) {
	const label = "wörker 'one' | a:b,c\t%\x00\xff"
	a, b := r.open(locker.WithHolder(label)), r.open()
	suffixes := []string{"", "%", "%a", "*", "/", "/a", "?", "A", "[a]", `\`, "_", "a", "a\x00", "a ", "ab", "é", "\xff", "\xff\xff"}
	slices.Sort(suffixes)
	fences := map[string]int64{}
	for _, suffix := range suffixes {
		fences[suffix] = r.granted(a.Lock(r.ctx, r.key+suffix)).Fence()
	}
	r.granted(a.Lock(r.ctx, "before"+r.key))
	for i, info := range r.awaitHolders(b, len(suffixes)) {
		want := locker.Info{Key: r.key + suffixes[i], Holder: label, Since: info.Since, Fence: fences[suffixes[i]], Limit: 1}
		assert.Equal(r, want, info)
	}

	for _, prefix := range append([]string{"\xc3", "none"}, suffixes...) {
		var want, got []string
		for _, suffix := range suffixes {
			if strings.HasPrefix(suffix, prefix) {
				want = append(want, r.key+suffix)
			}
		}
		infos, err := b.List(r.ctx, r.key+prefix)
		require.NoError(r, err)
		for _, info := range infos {
			got = append(got, info.Key)
		}
		assert.Equal(r, want, got, "the prefix that ends in %q", prefix)
	}
}

func listSaysWhenAHolderEntered(r *fixture) {
	a, b := r.open(), r.open(locker.WithHolder("second"))
	asked := time.Now()
	lease := r.lock(a)
	granted := time.Now()
	since := r.awaitHolders(b, 1)[0].Since
	assert.WithinRange(r, since, asked.Add(-clockSlack), granted.Add(clockSlack))

	var released time.Time
	unlocked := r.start(func() error {
		time.Sleep(a.TTL()/5 + 3*clockSlack) // past a renewal
		infos, err := a.List(r.ctx, r.key)
		if assert.Len(r, infos, 1) {
			assert.WithinDuration(r, since, infos[0].Since, clockSlack, "renewal moved Since")
		}
		released = time.Now()
		return errors.Join(err, lease.Unlock())
	})
	r.lock(b)
	require.NoError(r, <-unlocked)

	// A store may record the entry of a holder that waited shortly after it.
	entered := time.Now()
	infos := r.listUntil(a, "Since to be when the waiter entered", func(infos []locker.Info) bool {
		return len(infos) == 1 && infos[0].Holder == "second" && infos[0].Since.After(released.Add(-clockSlack))
	})
	assert.Less(r, time.Since(entered), lateness)
	assert.WithinRange(r, infos[0].Since, released.Add(-clockSlack), time.Now().Add(clockSlack))
}

func listShowsTheLabel(r *fixture) {
	label := "mail:send 'one' %\x00\xff\n" + strings.Repeat("é", 100)
	a, b := r.open(locker.WithHolder("worker one")), r.open()
	labelled, plain := r.lock(a, locker.Shared(), locker.Label(label)), r.lock(a, locker.Shared())
	infos := r.listUntil(b, "the label", func(infos []locker.Info) bool { return len(infos) == 2 && infos[0].Label != "" })
	assert.Equal(r, locker.Info{Key: r.key, Holder: "worker one", Label: label, Since: infos[0].Since, Fence: labelled.Fence(), Limit: locker.SharedLimit}, infos[0])
	assert.Empty(r, infos[1].Label)

	require.NoError(r, errors.Join(labelled.Unlock(), plain.Unlock()))
	r.lock(a)
	assert.Empty(r, r.listUntil(b, "the next holder", func(infos []locker.Info) bool { return len(infos) == 1 && infos[0].Limit == 1 })[0].Label)
}

func listCountsWaitingProcesses(r *fixture) {
	a, b, c := r.open(), r.open(), r.open()
	limit := locker.Limit(2)
	first, second := r.lock(a, limit), r.lock(a, limit)
	var results []<-chan error
	for _, l := range []*locker.Locker{b, b, b, c} {
		results = append(results, r.startDo(l, nothing, limit))
	}
	r.awaitWaiting(a, 2)
	r.requireBusy(c, limit)
	for i, info := range r.awaitHolders(a, 2) {
		assert.Equal(r, []int64{first.Fence(), second.Fence()}[i], info.Fence)
		assert.Equal(r, 2, info.Limit)
		assert.Equal(r, 2, info.Waiting)
	}
	require.NoError(r, errors.Join(first.Unlock(), second.Unlock()))
	for _, result := range results {
		require.NoError(r, <-result)
	}
	r.awaitHolders(a, 0)
}

func checkLeavesNothingHeld(r *fixture) {
	l := r.open(locker.WithHolder(r.key))
	health, err := l.Check(r.ctx)
	require.NoError(r, err)
	assert.Positive(r, health.Take+health.Renew+health.Release)
	assert.NotContains(r, health.Weaknesses, "")

	ctx, cancel := context.WithTimeout(r.ctx, lateness)
	defer cancel()
	r.until("Check's key to be free", func() bool {
		infos, err := l.List(ctx, "")
		require.NoError(r, err)
		return !slices.ContainsFunc(infos, func(info locker.Info) bool { return info.Holder == r.key })
	})
}
