package chaos

import (
	"errors"
	"log"
	"math"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

// A ledger is the resource that Guard protects: a register that keeps its past
// values. A write reads the newest row and adds one that names it, with no lock
// but Guard's.
type ledger struct{ db *gorm.DB }

type ledgerRow struct {
	Position int64 `gorm:"primaryKey"`
	WriteID  int64
	Previous int64 // the WriteID that it read
	Fence    int64
}

func (l ledger) create(t *testing.T) {
	require.NoError(t, gormlock.Migrate(l.db))
	require.NoError(t, l.db.Exec(
		"CREATE TABLE ledger_rows (position BIGINT AUTO_INCREMENT PRIMARY KEY, write_id BIGINT, previous BIGINT, fence BIGINT)").Error)
}

func (l ledger) rows(t *testing.T) (rows []ledgerRow) {
	require.NoError(t, l.db.Order("position").Find(&rows).Error)
	return rows
}

func (l ledger) write(j *journal, lease *locker.Lease, unguarded bool) {
	e := event{Kind: wrote, Key: ledgerKey, Fence: lease.Fence(), From: now(), Stale: lease.Err() != nil}
	j.record(&e)
	committing := false
	err := l.db.Transaction(func(tx *gorm.DB) error {
		if !unguarded {
			if err := gormlock.Guard(tx, lease); err != nil {
				return err
			}
		}
		var newest ledgerRow
		if err := tx.Order("position DESC").Limit(1).Find(&newest).Error; err != nil {
			return err
		}
		err := tx.Create(&ledgerRow{WriteID: e.ID, Previous: newest.WriteID, Fence: e.Fence}).Error
		committing = err == nil
		return err
	})
	switch e.To = now(); {
	case err == nil:
		e.Outcome = succeeded
	case committing:
		e.Outcome = unknown
	case errors.Is(err, locker.ErrLost):
		e.Outcome = refused
	default:
		e.Outcome = failed
		log.Print("write to the ledger: ", err)
	}
	j.record(&e)
}

// registerWindow is how many writes porcupine gets at a time. Its memory grows
// with the square of that.
const registerWindow = 1000

// fencedRegister accepts a write that has read the current value, under a fence
// no lower than that value's. States and inputs are ledgerRows.
func fencedRegister(start ledgerRow) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return start },
		Step: func(state, input, _ any) (bool, any) {
			current, write := state.(ledgerRow), input.(ledgerRow)
			return write.Previous == current.WriteID && write.Fence >= current.Fence, write
		},
	}
}

// checkLedger needs all the writes to have ended. The rows then settle those
// whose worker never learnt the result.
func (v *findings) checkLedger(events []event, rows []ledgerRow) {
	writes := map[int64]event{}
	for _, e := range only(events, wrote) {
		writes[e.ID] = e
	}
	var start ledgerRow
	for window := range slices.Chunk(rows, registerWindow) {
		var ops []porcupine.Operation
		for _, row := range window {
			e, begun := writes[row.WriteID]
			delete(writes, row.WriteID)
			if !begun || e.Stale || e.Outcome == refused || e.Outcome == failed {
				v.add(noStaleWrite, "the ledger has %+v, from the write %v that had to be turned down", row, e)
			}
			if e.Outcome != succeeded {
				e.To = math.MaxInt64
			}
			ops = append(ops, porcupine.Operation{Input: row, Call: int64(e.From), Return: int64(e.To)})
		}
		if !porcupine.CheckOperations(fencedRegister(start), ops) {
			v.add(registerInOrder, "rows %d to %d are no history of a fenced register", window[0].Position, window[len(window)-1].Position)
		}
		start = window[len(window)-1]
	}
	for _, e := range writes {
		if e.Outcome == succeeded {
			v.add(noLostWrite, "the acknowledged write %v is not in the ledger", e)
		}
	}
}
