package gormlock_test

import (
	"context"
	"log"
	"os"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

// The job runs on one worker at a time, and Guard refuses the write of one that
// was frozen past its lease.
func Example() {
	ctx := context.Background()
	db, err := gorm.Open(mysql.Open(os.Getenv("MYSQL_DSN")))
	if err != nil {
		log.Fatal(err)
	}
	locks, err := locker.Open(ctx, gormlock.New(db))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locks.Close() }()

	err = locks.Do(ctx, "invoices:close", func(ctx context.Context) error {
		lease, _ := locker.FromContext(ctx)
		return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			if err := gormlock.Guard(tx, lease); err != nil {
				return err
			}
			return tx.Exec("UPDATE invoices SET closed = 1 WHERE due < NOW()").Error
		})
	})
	if err != nil {
		log.Print(err)
	}
}
