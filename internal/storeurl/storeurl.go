// Package storeurl turns a URL into a store, for programs.
//
// No part of a password is in an error or in [Location.String], even if the
// URL does not parse. The edge is a URL that reads as another valid one, as
// when a shell has cut off all that follows an @ in the password.
package storeurl

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/joblock/joblock/locker"
)

// A Location is a parsed URL.
type Location struct {
	label string
	tls   tlsOptions
	open  opener
}

// An opener makes a store without connecting to it. secure is nil without TLS.
type opener func(secure *tls.Config) (store locker.Store, client io.Closer, err error)

type scheme struct {
	port  string
	tls   bool
	parse func(*parts) (opener, error)
}

var schemes = map[string]scheme{
	"redis":           {"6379", false, parseRedis},
	"rediss":          {"6379", true, parseRedis},
	"redis+sentinel":  {"26379", false, parseSentinel},
	"rediss+sentinel": {"26379", true, parseSentinel},
	"redis+cluster":   {"6379", false, parseCluster},
	"rediss+cluster":  {"6379", true, parseCluster},
	"mysql":           {"3306", false, parseMySQL},
	"zk":              {"2181", false, parseZooKeeper},
	"zks":             {"2281", true, parseZooKeeper},
}

// synonyms rewrites other programs' names for the schemes.
var synonyms = strings.NewReplacer("valkey", "redis", "mariadb", "mysql", "zookeeper", "zk", "-", "+")

const schemeHint = "use redis://, rediss://, redis+sentinel://, redis+cluster://, mysql:// or zk://"

// Parse checks a URL, without touching the network or any file. Its error is
// one line.
func Parse(url string) (*Location, error) {
	l, err := parse(url)
	if err != nil {
		return nil, fmt.Errorf("store URL: %w", err)
	}
	return l, nil
}

func parse(url string) (*Location, error) {
	p, err := split(url)
	if err != nil {
		return nil, err
	}
	kind := schemes[p.scheme]
	l := &Location{label: p.label()}
	if l.tls, err = takeTLSOptions(p, kind.tls); err == nil {
		l.open, err = kind.parse(p)
	}
	var quoting quotingError
	if errors.As(err, &quoting) && p.passwordInOptions {
		// What was taken for an option may be the rest of the password.
		return nil, errors.New("an option is unknown or has a wrong value; in a password, write & as %26")
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// A quotingError may repeat the name or the value of an option.
type quotingError struct{ error }

// String returns the scheme, the hosts and the path.
func (l *Location) String() string { return l.label }

// Open reads any certificates and makes the store, which first connects in
// [locker.Open]. Call closeClient after closing the Locker. After an error
// there is nothing to close.
//
// Opening a Redis store silences go-redis's logger, which is global.
func (l *Location) Open() (store locker.Store, closeClient func() error, err error) {
	store, client, err := l.openWithTLS()
	if err != nil {
		return nil, nil, err
	}
	return store, client.Close, nil
}

// ErrNotRedis is the error of [Location.OpenRedis] for another kind of server.
var ErrNotRedis = errors.New("the URL is not that of a Redis")

// OpenRedis is Open for a program that wants the client itself, and closes it.
func (l *Location) OpenRedis() (redis.UniversalClient, error) {
	_, client, err := l.openWithTLS()
	if err != nil {
		return nil, err
	}
	if client, ok := client.(redis.UniversalClient); ok {
		return client, nil
	}
	return nil, errors.Join(ErrNotRedis, client.Close())
}

func (l *Location) openWithTLS() (store locker.Store, client io.Closer, err error) {
	secure, err := l.tls.load()
	if err == nil {
		store, client, err = l.open(secure)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("store URL: %w", err)
	}
	return store, client, nil
}
