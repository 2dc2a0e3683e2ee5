// Package servers starts private Redis, MySQL and ZooKeeper servers for tests, and breaks them on request.
//
// Everything listens on loopback, lives in a temporary folder, and is stopped and removed when its TB ends.
// If the test process is killed, Linux kills the servers with it, but their folders stay behind.
// The Sentinel and Cluster set-ups need all of 127.0.0.0/8, as Linux has it, and Redis 7 or later.
//
// Programs are looked up on PATH, unless the environment names others:
//
//	JOBLOCK_REDIS_SERVER         redis-server or valkey-server
//	JOBLOCK_MYSQLD               MySQL's mysqld (8 or later) or MariaDB's mariadbd
//	JOBLOCK_ZOOKEEPER_CLASSPATH  ZooKeeper's jars
//
// Methods report failure through the Fatalf of the TB that the server was started with.
package servers

import (
	"log"
	"os"
	"sync"
)

// TB is the part of testing.TB that servers need. Fatalf must not return.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
}

// Scope is a TB for servers that outlive one test: in TestMain, or in a program. The zero value is ready to use.
type Scope struct {
	mu       sync.Mutex
	cleanups []func()
}

// Helper does nothing: a Scope's messages forward no source position.
func (*Scope) Helper() {}

// Logf writes to the standard logger.
func (*Scope) Logf(format string, args ...any) { log.Printf(format, args...) }

// Fatalf logs the message, closes the scope and exits with status 1.
func (s *Scope) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.Close()
	os.Exit(1)
}

// Cleanup registers f for Close.
func (s *Scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// Close runs the registered functions, newest first. Each runs once, even if one of them calls Fatalf.
func (s *Scope) Close() {
	for f := s.pop(); f != nil; f = s.pop() {
		f()
	}
}

func (s *Scope) pop() func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.cleanups) == 0 {
		return nil
	}
	f := s.cleanups[len(s.cleanups)-1]
	s.cleanups = s.cleanups[:len(s.cleanups)-1]
	return f
}

func must(tb TB, doing string, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("servers: %s: %v", doing, err)
	}
}
