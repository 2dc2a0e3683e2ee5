// Package lockertest checks that a [locker.Store] keeps the promises of package
// locker while its server is healthy and its clients come, go and die. It does
// not restart, partition or fail over the server: test those yourself.
package lockertest

import (
	"testing"

	"github.com/joblock/joblock/locker"
)

var properties = []struct {
	name  string
	check func(*fixture)
}{
	// Those that wait for leases to run out come first, to overlap with the rest.
	{"LongJobKeepsItsKey", longJobKeepsItsKey},
	{"HolderIsToldBeforeAnotherEnters", holderIsToldBeforeAnotherEnters},
	{"DeadHoldersKeyIsTakenOver", deadHoldersKeyIsTakenOver},
	{"DeadWaitersPlaceIsTakenOver", deadWaitersPlaceIsTakenOver},
	{"HoldAtMostFreesAHungJobsKey", holdAtMostFreesAHungJobsKey},
	{"RevokeCancelsBeforeItFrees", revokeCancelsBeforeItFrees},
	{"LeadStandsAgainAfterALoss", leadStandsAgainAfterALoss},
	{"ListSaysWhenAHolderEntered", listSaysWhenAHolderEntered},
	{"ListShowsTheLabel", listShowsTheLabel},
	{"DeadWaitersInALongLineMakeWay", deadWaitersInALongLineMakeWay},

	{"OneHolderWithRisingFences", oneHolderWithRisingFences},
	{"TryLockTellsBusyFromFree", tryLockTellsBusyFromFree},
	{"KeysAreComparedExactly", keysAreComparedExactly},
	{"SameLabelStillExcludes", sameLabelStillExcludes},
	{"PanicAndGoexitFreeTheKey", panicAndGoexitFreeTheKey},
	{"NestedLocksFailOrStack", nestedLocksFailOrStack},
	{"CloseCancelsThenFrees", closeCancelsThenFrees},

	{"ReleaseWakesAWaiterByPush", releaseWakesAWaiterByPush},
	{"WaitersOfOneProcessEnterInOrder", waitersOfOneProcessEnterInOrder},
	{"ProcessesEnterInOrder", processesEnterInOrder},
	{"WaiterThatGivesUpMakesWay", waiterThatGivesUpMakesWay},
	{"CancelledAcquiresLeaveNothingHeld", cancelledAcquiresLeaveNothingHeld},

	{"LimitIsFilledAndNeverPassed", limitIsFilledAndNeverPassed},
	{"SmallestLimitCounts", smallestLimitCounts},
	{"LargestLimitIsExact", largestLimitIsExact},
	{"LongLineIsServedInOrder", longLineIsServedInOrder},
	{"SharedWaitersEnterTogether", sharedWaitersEnterTogether},
	{"ExclusiveCallerWaitsOnlyForThoseInside", exclusiveCallerWaitsOnlyForThoseInside},
	{"TransfersNeverDeadlock", transfersNeverDeadlock},

	{"OnceRunsEachTickOnce", onceRunsEachTickOnce},
	{"OnceOrdersTicksToTheMicrosecond", onceOrdersTicksToTheMicrosecond},
	{"OnceCountsAFailureAsARun", onceCountsAFailureAsARun},
	{"OnceRepeatsAnInterruptedTick", onceRepeatsAnInterruptedTick},
	{"OnceRefusesATickFarAhead", onceRefusesATickFarAhead},

	{"ListMatchesItsPrefixAsBytes", listMatchesItsPrefixAsBytes},
	{"ListCountsWaitingProcesses", listCountsWaitingProcesses},
	{"CheckLeavesNothingHeld", checkLeavesNothingHeld},

	{"TryIsSafeToRepeat", tryIsSafeToRepeat},
	{"ReleaseFreesOnlyItsOwnClaim", releaseFreesOnlyItsOwnClaim},
	{"RenewNeverRevivesAClaim", renewNeverRevivesAClaim},
	{"MarkOnlyRises", markOnlyRises},
	{"RecordIsReplacedOnlyByItsNextVersion", recordIsReplacedOnlyByItsNextVersion},
	{"RecordThatHasRunOutIsSweptWithItsOldMark", recordThatHasRunOutIsSweptWithItsOldMark},
}

// Run checks every property, each in a parallel subtest, and returns when all
// have ended. Most of their time is spent waiting, so give go test -parallel 16.
//
// newStore is called once in each subtest, which opens several Lockers on the
// result. The stores may share a server, and even a namespace as long as only
// one Run uses it at a time: all keys but the very shortest are random.
func Run(t *testing.T, newStore func(t *testing.T) locker.Store) {
	// The group keeps Run from returning, and so its caller from stopping the
	// server, while parallel subtests still run.
	t.Run("Store", func(t *testing.T) {
		for _, p := range properties {
			t.Run(p.name, func(t *testing.T) {
				t.Parallel()
				p.check(newFixture(t, newStore(t)))
			})
		}
	})
}
