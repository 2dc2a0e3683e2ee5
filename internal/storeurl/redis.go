package storeurl

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/joblock/joblock/locker"
	"github.com/joblock/joblock/redislock"
)

// silenceRedis is for go-redis's line on each failed dial, whose error reaches
// the caller anyway.
var silenceRedis = sync.OnceFunc(logging.Disable)

func parseRedis(p *parts) (opener, error) {
	if len(p.hosts) > 1 {
		return nil, errors.New("several Redis hosts need redis+sentinel:// or redis+cluster://")
	}
	return redisOpener(p, p.path, redis.ParseURL, func(o redis.Options, secure *tls.Config) redis.UniversalClient {
		o.Username, o.Password = p.redisCredentials()
		o.TLSConfig = secure
		return redis.NewClient(&o)
	})
}

func parseSentinel(p *parts) (opener, error) {
	name, db := p.options.take("master_name"), p.path
	if name == "" {
		name, db, _ = strings.Cut(p.path, "/")
	}
	if name == "" {
		return nil, errors.New("the primary's name is missing, as in redis+sentinel://host1,host2/mymaster")
	}
	user, password := p.options.take("sentinel_username"), p.options.take("sentinel_password")
	for _, option := range []string{"route_by_latency", "route_randomly", "replica_only"} {
		if p.options.take(option) != "" {
			return nil, errors.New("locks live on the primary; remove the option " + option)
		}
	}
	return redisOpener(p, db, redis.ParseFailoverURL, func(o redis.FailoverOptions, secure *tls.Config) redis.UniversalClient {
		o.Username, o.Password = p.redisCredentials()
		o.MasterName, o.SentinelUsername, o.SentinelPassword, o.TLSConfig = name, user, password, secure
		return redis.NewFailoverClient(&o)
	})
}

func parseCluster(p *parts) (opener, error) {
	if p.path != "" && p.path != "0" {
		return nil, errors.New("a Redis Cluster has only database 0; to keep locks apart use ?namespace=")
	}
	return redisOpener(p, "", redis.ParseClusterURL, func(o redis.ClusterOptions, secure *tls.Config) redis.UniversalClient {
		o.Username, o.Password = p.redisCredentials()
		// The client asks the nodes one by one for the layout, and a dead one must leave Open time for the next.
		o.DialTimeout, o.ReadTimeout, o.DialerRetries = cmp.Or(o.DialTimeout, 2*time.Second), cmp.Or(o.ReadTimeout, 2*time.Second), 1
		o.TLSConfig = secure
		if secure != nil && len(o.Addrs) == 1 {
			// One name for a whole cluster, whose nodes announce bare addresses.
			host, _, _ := net.SplitHostPort(o.Addrs[0])
			secure.ServerName = cmp.Or(secure.ServerName, host)
		}
		return redis.NewClusterClient(&o)
	})
}

// redisOpener takes redislock's options, and leaves the rest to one of
// go-redis's parsers, which never sees the credentials.
func redisOpener[O redis.Options | redis.FailoverOptions | redis.ClusterOptions](
	p *parts, db string, parseURL func(string) (*O, error), newClient func(O, *tls.Config) redis.UniversalClient,
) (opener, error) {
	var opts []redislock.Option
	if namespace := p.options.take("namespace"); namespace != "" {
		opts = append(opts, redislock.WithNamespace(namespace))
	}
	disposable, err := p.options.takeBool("disposable", false)
	if err != nil {
		return nil, err
	} else if disposable {
		opts = append(opts, redislock.Disposable())
	}
	ack, err := p.options.takeBool("replica_ack", true)
	if err != nil {
		return nil, err
	} else if !ack {
		opts = append(opts, redislock.WithoutReplicaAck())
	}

	query := url.Values(p.options)
	for _, host := range p.hosts[1:] {
		query.Add("addr", host)
	}
	clientOptions, err := parseURL((&url.URL{Scheme: "redis", Host: p.hosts[0], Path: "/" + db, RawQuery: query.Encode()}).String())
	if err != nil {
		return nil, quotingError{err}
	}
	return func(secure *tls.Config) (locker.Store, io.Closer, error) {
		silenceRedis()
		client := newClient(*clientOptions, secure)
		return redislock.New(client, opts...), client, nil
	}, nil
}

// redisCredentials reads redis://secret@host as redis-cli does: as a password.
func (p *parts) redisCredentials() (user, password string) {
	if !p.hasPassword {
		return "", p.user
	}
	return p.user, p.password
}
