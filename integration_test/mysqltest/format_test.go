package mysqltest

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

// Format 1 as running fleets have it. A change that needs this edited needs a new format.
var format1 = []string{
	`CREATE TABLE joblock (lock_key VARBINARY(1024) NOT NULL, claim VARBINARY(40) NOT NULL, fence BIGINT NOT NULL,
		max_holders SMALLINT NOT NULL, holder VARBINARY(255) NOT NULL, since DATETIME(6) NOT NULL, expires DATETIME(6) NOT NULL,
		revoked TINYINT(1) NOT NULL DEFAULT 0, PRIMARY KEY (lock_key, claim))`,
	`CREATE TABLE joblock_marks (lock_key VARBINARY(1024) NOT NULL PRIMARY KEY, tick BIGINT NOT NULL)`,
	`CREATE TABLE joblock_fences (lock_key VARBINARY(1024) NOT NULL PRIMARY KEY, kind VARBINARY(64) NOT NULL, fence BIGINT NOT NULL)`,
	`INSERT INTO joblock VALUES
		('held', '',                   9000000000000003, 0, '',        '2020-01-01', '2999-01-01', 0),
		('held', 'ZZZZZZZZZZZZZZZZ.1', 9000000000000001, 1, 'web-1:7', '2020-02-03 04:05:06.000007', '2999-01-01', 1),
		('held', 'AAAAAAAAAAAAAAAA.4', 9000000000000002, 1, 'web-2:7', '2020-03-01', '2999-01-01', 0),
		('free', '',                   9000000000000005, 0, '',        '2020-01-01', '2999-01-01', 0),
		('free', 'AAAAAAAAAAAAAAAA.5', 0,                0, '',        '2020-01-01', '2999-01-01', 0),
		('free', 'BBBBBBBBBBBBBBBB.1', 9000000000000005, 1, 'dead:7',  '2020-01-01', '2020-01-02', 0)`,
	`INSERT INTO joblock_marks VALUES ('', 1), ('report', 1600000000000001)`,
	`INSERT INTO joblock_fences VALUES ('guarded', 'mysql', 9000000000000000 * 256)`,
}

func TestFormat1IsHonoured(t *testing.T) {
	s := newFixture(t)
	for _, statement := range format1 {
		s.exec(statement)
	}
	db := s.gorm()
	l := s.openStore(gormlock.New(db, gormlock.WithoutMigration()), locker.WithTTL(longTTL), locker.WithHolder("me"))

	s.requireBusy(l, "held")
	infos, err := l.List(s.ctx, "")
	require.NoError(t, err)
	assert.Equal(t, []locker.Info{{
		Key: "held", Holder: "web-1:7", Fence: 9000000000000001 * 256, Limit: 1, Revoked: true, Waiting: 1,
		Since: time.Date(2020, 2, 3, 4, 5, 6, 7000, time.UTC).Local(),
	}}, infos)

	assert.Equal(t, int64(9000000000000006*256), s.lock(l, "free").Fence())
	own := s.table(s.adminDB, "SELECT claim, fence, max_holders, revoked FROM joblock WHERE holder = 'me'")
	require.Len(t, own, 1)
	assert.Regexp(t, `^[A-Z0-9]{16}\.\d+$`, own[0]["claim"])
	assert.Subset(t, own[0], map[string]string{"fence": "9000000000000006", "max_holders": "1", "revoked": "0"})

	for _, micros := range []int64{1600000000000001, 1600000000000002} {
		ran, err := l.Once(s.ctx, "report", time.UnixMicro(micros), nothing)
		require.NoError(t, err)
		assert.Equal(t, micros%2 == 0, ran)
		assert.Equal(t, micros, s.number("SELECT tick FROM joblock_marks WHERE lock_key = 'report'"))
	}
	assert.ErrorIs(t, guard(db, s.lock(l, "guarded")), locker.ErrLost)
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	s := newFixture(t)
	s.exec(format1[1])
	s.exec("INSERT INTO joblock_marks VALUES ('', 2)")
	_, err := s.tryOpen(gormlock.New(s.gorm()))
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, "stored in format 2")
	assert.ErrorContains(t, gormlock.Migrate(s.gorm()), "stored in format 2")
	assert.Equal(t, []string{"joblock_marks"}, s.tables())
}

func TestSomeoneElsesTableIsRefused(t *testing.T) {
	s := newFixture(t)
	s.exec("CREATE TABLE joblock (name VARCHAR(64) PRIMARY KEY)")
	_, err := s.tryOpen(gormlock.New(s.gorm()))
	assert.ErrorIs(t, err, locker.ErrRefused)
	assert.ErrorContains(t, err, "lock_key")
}

func (s *fixture) layout() []map[string]string {
	return append(
		s.table(s.adminDB, "SELECT table_name, column_name, column_type, is_nullable, column_default, extra FROM information_schema.columns "+
			"WHERE table_schema = DATABASE() ORDER BY table_name, ordinal_position"),
		s.table(s.adminDB, "SELECT table_name, index_name, column_name, sub_part FROM information_schema.statistics "+
			"WHERE table_schema = DATABASE() ORDER BY table_name, index_name, seq_in_index")...)
}

func TestModelsDocsAndMigrateDescribeTheSameTables(t *testing.T) {
	migrated := newFixture(t)
	require.NoError(t, gormlock.Migrate(migrated.gorm()))
	want := migrated.layout()
	require.Len(t, want, 17+6)

	models := newFixtureOn(t, shared)
	require.NoError(t, models.gorm().AutoMigrate(&gormlock.Claim{}, &gormlock.Mark{}, &gormlock.Job{}, &gormlock.Fence{}))
	assert.Equal(t, want, models.layout(), "the models")

	page, err := os.ReadFile("../../docs/internals/mysql.md")
	require.NoError(t, err)
	for name, statements := range map[string][]string{
		"the docs": regexp.MustCompile(`(?m)^CREATE TABLE [^;]*`).FindAllString(string(page), -1),
		"format 1": format1[:3],
	} {
		s := newFixtureOn(t, shared)
		for _, statement := range statements {
			s.exec(statement)
		}
		if name == "format 1" { // which lacks the table of jobs
			s.open()
		}
		assert.Equal(t, want, s.layout(), name)
	}
}

func TestModelsReadTheRows(t *testing.T) {
	s := newFixture(t)
	key := strings.Repeat("\xff", 3)
	lease := s.lock(s.open(locker.WithTTL(longTTL), locker.WithHolder("me")), key)
	var claim gormlock.Claim
	require.NoError(t, s.withDSN("parseTime=true").Where("max_holders > 0").Take(&claim).Error)
	assert.Equal(t, key, string(claim.Key))
	assert.Equal(t, "me", string(claim.Holder))
	assert.Equal(t, lease.Fence(), claim.Fence*256)
	assert.WithinDuration(t, time.Now(), claim.Since, waitTimeout)
}
