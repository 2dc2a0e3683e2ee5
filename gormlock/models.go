package gormlock

import "time"

// A Claim is a row of the lock table. A key has one row for each claim in its
// line, ordered by Fence, and one with an empty ID, which has the last fence
// given out. The models are for migration tools and for reading; writing to
// their tables breaks the locks.
type Claim struct {
	Key        []byte    `gorm:"column:lock_key;type:varbinary(1024);primaryKey"`
	ID         []byte    `gorm:"column:claim;type:varbinary(40);primaryKey"`
	Fence      int64     `gorm:"column:fence;type:bigint;not null"`
	MaxHolders int16     `gorm:"column:max_holders;type:smallint;not null"` // 0 in a row that is not in line
	Holder     []byte    `gorm:"column:holder;type:varbinary(255);not null"`
	Since      time.Time `gorm:"column:since;type:datetime(6);not null"`   // UTC
	Expires    time.Time `gorm:"column:expires;type:datetime(6);not null"` // UTC
	Revoked    bool      `gorm:"column:revoked;type:tinyint(1);not null;default:0"`
}

// TableName returns the default name of the lock table.
func (Claim) TableName() string { return "joblock" }

// A Mark is the last tick that was run under a key. The row with the empty key
// has the version of the stored format instead.
type Mark struct {
	Key  []byte `gorm:"column:lock_key;type:varbinary(1024);primaryKey"`
	Tick int64  `gorm:"column:tick;type:bigint;not null"` // microseconds since 1970
}

// TableName returns the default name of the table of marks.
func (Mark) TableName() string { return Claim{}.TableName() + marksSuffix }

// A Job is the record of a scheduled job.
type Job struct {
	Key       []byte `gorm:"column:lock_key;type:varbinary(1024);primaryKey"`
	Version   int64  `gorm:"column:version;type:bigint;not null"`
	KeepUntil int64  `gorm:"column:keep_until;type:bigint;not null;index:keep_until"` // microseconds since 1970
	Data      []byte `gorm:"column:data;type:blob;not null"`                          // JSON
}

// TableName returns the default name of the table of jobs.
func (Job) TableName() string { return Claim{}.TableName() + jobsSuffix }

// A Fence is the largest fence that has passed [Guard] for a key.
type Fence struct {
	Key   []byte `gorm:"column:lock_key;type:varbinary(1024);primaryKey"`
	Kind  []byte `gorm:"column:kind;type:varbinary(64);not null"` // of the store that gave it
	Fence int64  `gorm:"column:fence;type:bigint;not null"`
}

// TableName returns the name of Guard's table.
func (Fence) TableName() string { return fencesTable }
