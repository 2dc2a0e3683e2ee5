package mysqltest

import (
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

func (s *fixture) withDSN(params string) *gorm.DB {
	cfg, err := mysql.ParseDSN(s.config().FormatDSN() + "?" + params)
	require.NoError(s, err)
	return s.connect(cfg)
}

// isolation is the DSN setting for a level. Each server has its own name for it.
func (s *fixture) isolation(level string) string {
	if s.server.IsMariaDB {
		return "tx_isolation='" + level + "'"
	}
	return "transaction_isolation='" + level + "'"
}

// requireAsUsual has a Locker on db take turns with one on default settings.
func (s *fixture) requireAsUsual(db *gorm.DB) {
	s.Helper()
	unusual, usual := s.openOn(db, locker.WithTTL(longTTL)), s.open(locker.WithTTL(longTTL))
	s.requireWorks(unusual, usual, "there")
	s.requireWorks(usual, unusual, "back")

	long := strings.Repeat("k", locker.MaxKeyLen-1)
	s.lock(unusual, long+"a")
	s.lock(unusual, long+"A")
	infos, err := usual.List(s.ctx, long)
	require.NoError(s, err)
	require.Len(s, infos, 2)
	assert.WithinDuration(s, time.Now(), infos[0].Since, waitTimeout)
}

func TestGormSettingsPlayNoPart(t *testing.T) {
	begin := func(s *fixture, db *gorm.DB) *gorm.DB {
		tx := db.Begin()
		require.NoError(s, tx.Error)
		s.Cleanup(func() { tx.Rollback() })
		return tx
	}
	for name, derive := range map[string]func(*fixture, *gorm.DB) *gorm.DB{
		"transaction": begin,
		"prepared transaction": func(s *fixture, db *gorm.DB) *gorm.DB {
			return begin(s, db.Session(&gorm.Session{PrepareStmt: true}))
		},
		"PrepareStmt": func(_ *fixture, db *gorm.DB) *gorm.DB { return db.Session(&gorm.Session{PrepareStmt: true}) },
		"DryRun":      func(_ *fixture, db *gorm.DB) *gorm.DB { return db.Session(&gorm.Session{DryRun: true}) },
		"scopes and prefix": func(_ *fixture, db *gorm.DB) *gorm.DB {
			db.NamingStrategy = schema.NamingStrategy{TablePrefix: "app_"}
			return db.Table("users").Scopes(func(db *gorm.DB) *gorm.DB { return db.Where("tenant = 7") }).Limit(1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			s.requireAsUsual(derive(s, s.gorm()))
		})
	}
}

func TestDSNSettingsPlayNoPart(t *testing.T) {
	for _, params := range []string{
		"autocommit=0",
		"completion_type=1", // ROLLBACK begins a transaction
		"completion_type=2", // ROLLBACK hangs up
		"clientFoundRows=true&parseTime=true&columnsWithAlias=true&interpolateParams=true&multiStatements=true&charset=latin1",
		"time_zone='-11:00'&sql_mode=''",
		"time_zone='%2B13:00'&sql_mode='ANSI,NO_BACKSLASH_ESCAPES'",
		"sql_safe_updates=1&sql_select_limit=1&max_join_size=1",
	} {
		t.Run(params, func(t *testing.T) {
			s := newFixture(t)
			s.requireAsUsual(s.withDSN(params))
		})
	}
}

func TestUncommittedDeletionFreesNoKey(t *testing.T) {
	for _, level := range []string{"READ-UNCOMMITTED", "SERIALIZABLE"} {
		t.Run(level, func(t *testing.T) {
			s := newFixture(t)
			l := s.openOn(s.withDSN("autocommit=0&"+s.isolation(level)), locker.WithTTL(longTTL))
			s.lock(s.open(locker.WithTTL(longTTL)), "key")
			infos, err := l.List(s.ctx, "")
			require.NoError(t, err)
			require.Len(t, infos, 1)
			s.begin("DELETE FROM joblock WHERE lock_key = 'key' AND claim = (SELECT c FROM (SELECT MAX(claim) c FROM joblock) last)")
			s.requireBusy(l, "key")
		})
	}
}

func TestOpenAndMigrateCommitNoTransactionOfTheUsers(t *testing.T) {
	s := newFixture(t)
	s.exec("CREATE TABLE orders (id INT PRIMARY KEY)")
	tx := s.gorm().Begin()
	require.NoError(t, tx.Exec("INSERT INTO orders VALUES (1)").Error)
	require.NoError(t, gormlock.Migrate(tx, gormlock.WithTable("other")))
	s.lock(s.openOn(tx), "key")
	require.NoError(t, tx.Rollback().Error)
	assert.Zero(t, s.number("SELECT COUNT(*) FROM orders"))
	s.requireBusy(s.open(), "key")
}

func TestCloseLeavesNoChangedConnectionInThePool(t *testing.T) {
	s := newFixture(t)
	db := s.withDSN("innodb_lock_wait_timeout=33")
	s.poolOf(db).SetMaxIdleConns(10)
	l := s.openOn(db)
	require.NoError(t, gormlock.Migrate(db))
	require.NoError(t, l.Close())
	for range 3 {
		conn, err := s.poolOf(db).Conn(s.ctx)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		var seconds int
		require.NoError(t, conn.QueryRowContext(s.ctx, "SELECT @@innodb_lock_wait_timeout").Scan(&seconds))
		assert.Equal(t, 33, seconds)
	}
}

func TestCheckReportsEachWeakeningSetting(t *testing.T) {
	s := newFixtureOnOwnServer(t, "--log-bin=binlog", "--server-id=1", "--sync-binlog=1")
	weaknesses := func() []string {
		l := s.open(locker.WithTTL(longTTL))
		health, err := l.Check(s.ctx)
		require.NoError(t, err)
		require.NoError(t, l.Close())
		return health.Weaknesses
	}
	assert.Empty(t, weaknesses())
	for i, setting := range []string{"innodb_flush_log_at_trx_commit=2", "sync_binlog=0", "max_allowed_packet=1048576"} {
		s.admin("SET GLOBAL " + setting)
		found := weaknesses()
		require.Len(t, found, i+1)
		variable, _, _ := strings.Cut(setting, "=")
		assert.Contains(t, found[i], variable)
	}

	s.admin("SET GLOBAL binlog_format = STATEMENT") // refuses writes under READ COMMITTED
	s.requireAsUsual(s.withDSN(s.isolation("READ-COMMITTED")))
}
