package redislock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/internal/timing"
	"github.com/joblock/joblock/locker"
)

const (
	// failoverTime is how long a failover may take to move the address, or to demote the old primary.
	failoverTime = 30 * time.Second
	confirmEvery = time.Second
	// confirmationLife is long enough for two rounds of waiting for the Sentinels.
	confirmationLife = 5 * time.Second
)

// A doubt is a time in which no replica acknowledges the primary's writes. From there,
// a dead replica looks the same as being cut off and replaced. So its grants count
// only while something else confirms that it is still the primary.
type doubt struct {
	end     context.CancelFunc
	decided chan struct{} // closed after the first verdict

	// The view's mutex guards the rest.
	mu               *sync.Mutex
	since            time.Time
	outlivesReplicas bool // their leaving does not end it
	latest           *reply
	confirmedAt      time.Time
	denial           error
}

// doubtLocked begins a doubt, unless there is one.
func (s *session) doubtLocked(r *reply) *doubt {
	v := &s.view
	if v.doubt == nil {
		ctx, end := context.WithCancel(s.open)
		d := &doubt{end: end, decided: make(chan struct{}), mu: &v.mu, since: time.Now(), denial: errors.New("nothing has confirmed it yet")}
		v.doubt = d
		s.background.Go(func() { s.keepConfirming(ctx, d) })
	}
	if silentSince := time.Now().Add(-r.silentFor); silentSince.Before(v.doubt.since) {
		v.doubt.since = silentSince
	}
	v.doubt.latest = r
	return v.doubt
}

func (d *doubt) isConfirmed() bool {
	return d != nil && d.limit(&locker.Term{}) == nil
}

// limit shortens a term to what the latest confirmation covers, or says why there is none.
// A successor was promoted after it, and then pauses for the default lease time. It may
// never have heard of a longer one.
func (d *doubt) limit(term *locker.Term) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.confirmedAt) > confirmationLife {
		return fmt.Errorf("no Redis replica acknowledges writes, so this primary may have been cut off or replaced: %w", d.denial)
	}
	term.TTL = min(term.TTL, locker.DefaultTTL)
	if covered := d.confirmedAt.Add(locker.DefaultTTL); covered.Before(term.Until) {
		term.Until = covered
	}
	return nil
}

func (d *doubt) awaitVerdict(ctx context.Context, atMost time.Duration) {
	select {
	case <-d.decided:
	case <-ctx.Done():
	case <-time.After(atMost):
	}
}

func (s *session) keepConfirming(ctx context.Context, d *doubt) {
	decide := sync.OnceFunc(func() { close(d.decided) })
	timing.Repeat(ctx, func(ctx context.Context) time.Duration {
		defer decide()
		began := time.Now()
		if err := s.confirmOnce(ctx, d); err != nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.denial = errors.New(err.Error()) // a right that is missing here is no reason to refuse callers
			s.mustReconnect.Store(true)
		}
		return confirmEvery - time.Since(began)
	})
}

// confirmOnce also ends the doubt, once a failover would be over and the primary has
// dropped its replicas. They then count as having left in good order.
func (s *session) confirmOnce(ctx context.Context, d *doubt) error {
	began := time.Now()
	pooled, err := s.server.primary(ctx)
	if err != nil {
		return err
	}
	fresh, closeFresh := connectAfresh(ctx, pooled, pooled.Options().Addr)
	defer closeFresh()
	if err := s.checkStillPrimary(ctx, d, fresh); err != nil {
		return err
	}
	d.mu.Lock()
	d.confirmedAt = began
	isOver := d.latest.acksNeeded == 0 && began.Sub(d.since) > failoverTime
	d.mu.Unlock()
	if !isOver {
		return nil
	}
	if err := fresh.HDel(ctx, s.server.hash, "silent", "silence").Err(); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.view.doubt == d {
		s.view.endDoubtLocked()
	}
	return nil
}

// checkStillPrimary returns nil if the server was the primary at some time during the call.
func (s *session) checkStillPrimary(ctx context.Context, d *doubt, fresh *redis.Client) error {
	d.mu.Lock()
	latest, left := d.latest, time.Until(d.since.Add(failoverTime))
	d.mu.Unlock()

	err := s.askMajority(ctx, fresh, latest.sentinels)
	if errors.Is(err, errNobodyToAsk) {
		if left > 0 {
			return fmt.Errorf("locking resumes in %v, if the address still leads to it", left.Round(time.Second))
		}
	} else if err != nil {
		return err
	}

	// Each batch writes its expiry into the session's field. No replica has been getting those.
	field, err := fresh.HGet(ctx, s.server.hash, s.field).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return fmt.Errorf("a new connection fails: %w", err)
	}
	expiryText, _, _ := strings.Cut(field, " ")
	expiry, _ := strconv.ParseInt(expiryText, 10, 64)
	if time.UnixMilli(expiry).Before(latest.now.Add(s.cfg.TTL)) {
		return errors.New("new connections lead to another server")
	}
	return nil
}

// connectAfresh returns a client with like's settings and none of its connections.
// It is closed early if ctx ends, since go-redis ignores a cancellation.
func connectAfresh(ctx context.Context, like *redis.Client, addr string) (client *redis.Client, closeClient func()) {
	o := like.Options()
	client = redis.NewClient(&redis.Options{
		Network: o.Network, Addr: addr, Dialer: o.Dialer, OnConnect: o.OnConnect, TLSConfig: o.TLSConfig, DB: o.DB,
		Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
		CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		ConnMaxLifetime: time.Nanosecond, // so that each call dials
		Protocol:        2, DisableIdentity: true, MaxRetries: -1, DialerRetries: 1, DialTimeout: o.ReadTimeout, ReadTimeout: o.ReadTimeout,
	})
	ctx, closeClient = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = client.Close() })
	return client, closeClient
}
