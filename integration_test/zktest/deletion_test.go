package zktest

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// line returns the paths of a key's claims in order.
func (r tree) line(key string) []string {
	claims := r.children("/locks/" + key)
	slices.SortFunc(claims, func(a, b string) int { return strings.Compare(a[len(a)-10:], b[len(b)-10:]) })
	for i, name := range claims {
		claims[i] = "/locks/" + key + "/" + name
	}
	return claims
}

func TestHolderIsToldOfADeletionByHand(t *testing.T) {
	atEachTick(t, func(t *testing.T, tk tick) {
		for name, victim := range map[string]func(tree) string{
			"claim": func(r tree) string { return r.line("key")[0] },
			"key":   func(tree) string { return "/locks/key" },
			"root":  func(tree) string { return "" },
		} {
			t.Run(name, func(t *testing.T) {
				spec := tk.freshRoot()
				holder, waiter, nodes := open(t, spec), open(t, spec), openTree(t, spec)
				c := holdAndWait(t, holder, waiter, "key")

				nodes.deleteAll(victim(nodes))
				fault := time.Now()
				eventually(t, "the holder is told", func() bool { return c.lease.Err() != nil })
				t.Logf("recovered in %v", (<-c.told).Sub(fault))
				assert.ErrorIs(t, context.Cause(c.lease.Context()), locker.ErrLost)
				assert.ErrorContains(t, c.lease.Unlock(), "the store no longer has it")

				// If its own node went too, the waiter may have entered, and is then told as well.
				next := c.next()
				assert.Greater(t, next.Fence(), c.lease.Fence())
				if err := next.Unlock(); name == "claim" {
					assert.NoError(t, err)
				}
				again := holdAndWait(t, holder, waiter, "key")
				assert.Greater(t, again.lease.Fence(), next.Fence())
				again.requireSurvived(t)
				format, _ := nodes.get("/format")
				assert.Equal(t, "1", format)
			})
		}
	})
}

func TestWaiterDeletedByHandJoinsTheLineAgain(t *testing.T) {
	atEachTick(t, func(t *testing.T, tk tick) {
		spec := tk.freshRoot()
		c, nodes := holdAndWait(t, open(t, spec), open(t, spec), "key"), openTree(t, spec)
		nodes.deleteAll(nodes.line("key")[1])
		fault := time.Now()
		nodes.awaitChildren("/locks/key", 2)
		t.Logf("recovered in %v", time.Since(fault))
		c.requireSurvived(t)
	})
}

// A multi stops at the first check that fails.
func TestOneRenewalFindsEveryDeletedClaimAndNoOther(t *testing.T) {
	parallel(t)
	spec := fastTick.freshRoot()
	s, nodes := openSession(t, spec.Store(t)), openTree(t, spec)
	var claims []locker.Claim
	for i, key := range []string{"a", "b", "c", "d", "e"} {
		claims = append(claims, try(t, s, locker.Claim{ID: locker.ClaimID(i + 1), Key: key, Limit: 1}, locker.Held))
	}
	nodes.deleteAll("/locks/b")
	nodes.deleteAll("/locks/d")
	renewal, err := s.Renew(boundedContext(t), claims)
	require.NoError(t, err)
	assert.ElementsMatch(t, []locker.ClaimID{2, 4}, renewal.Lost)
}
