package storeurl

import (
	"crypto/tls"
	"database/sql"
	"errors"
	"io"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/joblock/joblock/gormlock"
	"github.com/joblock/joblock/locker"
)

func parseMySQL(p *parts) (opener, error) {
	switch {
	case len(p.hosts) > 1:
		return nil, errors.New("mysql:// takes one host: the primary")
	case p.path == "" || strings.Contains(p.path, "/"):
		return nil, errors.New("the path must name one database, as in mysql://user:password@host/database")
	case strings.Contains(p.user, ":") && !p.hasPassword: // the server's refusal would quote it all
		return nil, errors.New("write the : between user and password as it is, not as %3A")
	case p.options.take("strict") != "": // the driver panics on it
		return nil, errors.New("unknown option strict")
	}
	var opts []gormlock.Option
	if table := p.options.take("table"); table != "" {
		opts = append(opts, gormlock.WithTable(table))
	}
	migrate, err := p.options.takeBool("migrate", true)
	if err != nil {
		return nil, err
	} else if !migrate {
		opts = append(opts, gormlock.WithoutMigration())
	}

	// The driver splits this one at commas without unescaping it.
	charset := strings.ReplaceAll(url.QueryEscape(p.options.take("charset")), "%2C", ",")
	query := url.Values(p.options).Encode()
	if charset != "" {
		query += "&charset=" + charset
	}
	config, err := mysql.ParseDSN("/?" + query)
	if err != nil {
		return nil, quotingError{err}
	}
	// The driver would put these into a SET statement, and the server's
	// complaint about a mistyped password= would quote the password.
	if err := unknownOptions(config.Params); err != nil {
		return nil, err
	}
	config.User, config.Passwd, config.DBName, config.Logger = p.user, p.password, p.path, &mysql.NopLogger{}
	if config.Net, config.Addr = "unix", p.socket; p.socket == "" {
		config.Net, config.Addr = "tcp", p.hosts[0]
	}

	return func(secure *tls.Config) (locker.Store, io.Closer, error) {
		config := config.Clone()
		config.TLS = secure
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return nil, nil, err
		}
		pool := sql.OpenDB(connector)
		// GORM's own first calls would have no deadline.
		db, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: pool, SkipInitializeWithVersion: true}),
			&gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
		if err != nil {
			return nil, nil, errors.Join(err, pool.Close())
		}
		return gormlock.New(db, opts...), pool, nil
	}, nil
}
