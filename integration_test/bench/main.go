// Command bench measures joblock, with default settings, beside other locks on
// the same private servers, and prints the results as Markdown.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/joblock/joblock/integration_test/servers"
	"github.com/joblock/joblock/integration_test/setups"
)

var (
	rounds  = flag.Int("rounds", 5, "runs of each lock on each workload")
	runFor  = flag.Duration("time", time.Second, "length of one run")
	only    = flag.String("run", "", "measure only what matches this regular expression, such as peers/Redis/spread or ^growth")
	profile = flag.String("cpuprofile", "", "write a CPU profile of this process to this file, and leave out the peers")

	// all owns the servers, and ends the program if anything fails.
	all servers.Scope
)

// A store is a running server.
type store struct {
	name  string
	spec  setups.Spec
	peers []lock
	size  func(setups.Spec) int // the fields, rows or nodes that it holds
}

func main() {
	flag.Parse()
	defer cancelAll()
	defer all.Close()
	if setting := os.Getenv(nodeEnv); setting != "" {
		serveOrders(setting)
		return
	}
	if *profile != "" {
		f, err := os.Create(*profile)
		must(err)
		must(pprof.StartCPUProfile(f))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s, %d cores; %d rounds of %v\n", runtime.Version(), runtime.NumCPU(), *rounds, *runFor)

	stores := startStores()
	compare("peers", stores, standard)
	compare("delayed", delayed(stores), standard)
	compare("shapes", stores, shapes)
	compareInAsynq(stores[0])
	timeCalls(stores)
	measureLines(stores)
	measureGrowth(stores)
}

func startStores() []store {
	redis := servers.StartRedis(&all, servers.RedisOptions{})
	mysql := servers.StartMySQL(&all, servers.MySQLOptions{Args: []string{"--max-connections=5000", "--innodb-buffer-pool-size=512M", "--loose-innodb-log-file-size=96M", "--loose-innodb-redo-log-capacity=100M"}})
	zk := servers.StartZooKeeper(&all, servers.ZooKeeperOptions{TickTime: servers.ZooKeeperDefaultTick, FullJIT: true})
	return []store{
		{"Redis", setups.OfRedis(redis), redisPeers, func(s setups.Spec) int {
			n, err := redis.Admin.HLen(ctx, "joblock:{"+s.Namespace+"}").Result()
			must(err)
			return int(n)
		}},
		{"MySQL", setups.OfMySQL(&all, mysql), mysqlPeers, func(s setups.Spec) (n int) {
			must(mysql.Admin.QueryRow("SELECT COUNT(*) FROM " + s.Database + "." + s.Namespace).Scan(&n))
			return n
		}},
		{"ZooKeeper", setups.OfZooKeeper(zk), zkPeers, func(setups.Spec) (n int) {
			_, err := fmt.Sscan(zk.Mntr()["zk_znode_count"], &n)
			must(err)
			return n
		}},
	}
}

// delayed returns the stores behind proxies that hold each reply for 1 ms.
func delayed(stores []store) (far []store) {
	for _, s := range stores {
		proxy := servers.NewProxy(&all, s.spec.Addrs[0])
		proxy.Delay(servers.Replies, time.Millisecond)
		s.spec.Addrs = []string{proxy.Addr}
		far = append(far, s)
	}
	return far
}

func wanted(name string) bool {
	matched, err := regexp.MatchString(*only, name)
	must(err)
	return matched
}

func must(err error) {
	if err != nil {
		all.Fatalf("%v", err)
	}
}
