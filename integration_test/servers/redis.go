package servers

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os/exec"
	"strings"

	"github.com/redis/go-redis/v9"
)

// RedisOptions are the choices for StartRedis. The zero value is an open server that saves nothing by itself.
type RedisOptions struct {
	Password string   // of User if there is one, or else of the default user
	User     string   // an ACL user for clients; Admin keeps all rights
	ACL      string   // User's rules; default "~* &* +@all"
	TLS      bool     // serve TLS only
	Args     []string // more arguments for the server, such as "--maxmemory", "4mb"
}

// Redis is one Redis or Valkey process. A snapshot taken with SAVE is loaded by every later Start.
type Redis struct {
	*Process
	Addr  string
	Dir   string        // holds the configuration and any dump.rdb
	Admin *redis.Client // has all rights, and passes through no proxy
	TLS   *Certificates // nil without TLS

	user, password string
	admin          redis.Options
}

// StartRedis starts a standalone server.
func StartRedis(tb TB, opts RedisOptions) *Redis {
	tb.Helper()
	return startRedis(tb, reservePort(tb), opts, nil)
}

// startRedis adds config to the configuration file, which Sentinel may rewrite and which later starts keep.
// The commands in onStart are sent after every start.
func startRedis(tb TB, listen port, opts RedisOptions, config []string, onStart ...[]any) *Redis {
	tb.Helper()
	program := findProgram(tb, "JOBLOCK_REDIS_SERVER", "redis-server", "redis-server")
	r := &Redis{Addr: listen.addr(), Dir: tempDir(tb, "redis"), user: opts.User, password: opts.Password}
	config = append(config, "bind "+loopback, `save ""`)
	if opts.TLS {
		r.TLS = newCertificates(tb, r.Dir)
		config = append(config, "port 0", "tls-port "+listen.String(), "tls-auth-clients no",
			"tls-cert-file "+redisQuote(r.TLS.serverFile), "tls-key-file "+redisQuote(r.TLS.serverFile),
			"tls-ca-cert-file "+redisQuote(r.TLS.CAFile))
	} else {
		config = append(config, "port "+listen.String())
	}
	r.admin = redis.Options{Addr: r.Addr, Password: opts.Password, TLSConfig: r.TLS.ClientConfig()}
	if opts.User != "" {
		r.admin.Password = rand.Text()
		secret := "nopass"
		if opts.Password != "" {
			secret = redisQuote(">" + opts.Password)
		}
		config = append(config, fmt.Sprintf("user %s on %s %s", redisQuote(opts.User), secret, cmp.Or(opts.ACL, "~* &* +@all")))
	}
	if r.admin.Password != "" {
		config = append(config, "requirepass "+redisQuote(r.admin.Password))
	}
	args := append([]string{writeLines(tb, r.Dir, "redis.conf", config...)}, opts.Args...)
	r.Process = StartProcess(tb, "redis at "+r.Addr, func() *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Dir = r.Dir
		return cmd
	}, func() error {
		for _, command := range append([][]any{{"PING"}}, onStart...) {
			if err := r.ask(command...).Err(); err != nil {
				return err
			}
		}
		return nil
	})
	admin := r.admin
	r.Admin = redis.NewClient(&admin)
	tb.Cleanup(func() { _ = r.Admin.Close() })
	return r
}

// Options returns fresh options for a client of this server, with its user, password and TLS.
func (r *Redis) Options() *redis.Options {
	return &redis.Options{Addr: r.Addr, Username: r.user, Password: r.password, TLSConfig: r.TLS.ClientConfig()}
}

// ask sends one command on a connection of its own. Admin will not do for polling a server that may be down:
// go-redis logs each failed dial, and after a few of them fails every call for up to a second.
func (r *Redis) ask(command ...any) *redis.Cmd {
	ctx := context.Background()
	probe, err := net.DialTimeout("tcp", r.admin.Addr, probeTimeout)
	if err != nil {
		return redis.NewCmdResult(nil, err)
	}
	_ = probe.Close()
	opts := r.admin
	opts.Protocol, opts.DisableIdentity, opts.MaxRetries, opts.ReadTimeout = 2, true, -1, probeTimeout
	client := redis.NewClient(&opts)
	defer func() { _ = client.Close() }()
	return client.Do(ctx, command...)
}

// redisQuote makes any text one word of a configuration file.
func redisQuote(text string) string {
	var quoted strings.Builder
	for _, b := range []byte(text) {
		fmt.Fprintf(&quoted, `\x%02x`, b)
	}
	return `"` + quoted.String() + `"`
}
