package memlock_test

import (
	"testing"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/locker/lockertest"
	"github.com/joblock/joblock/locker/memlock"
)

func TestConformance(t *testing.T) {
	lockertest.Run(t, func(*testing.T) locker.Store { return memlock.New() })
}
