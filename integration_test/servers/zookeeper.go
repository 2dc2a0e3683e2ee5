package servers

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// ZooKeeperDefaultTick is the tickTime that ZooKeeper ships with.
const ZooKeeperDefaultTick = 2 * time.Second

// ZooKeeperOptions are the choices for StartZooKeeper and StartEnsemble.
type ZooKeeperOptions struct {
	TickTime          time.Duration // default 100 ms
	MinSessionTimeout time.Duration // default two ticks, as in ZooKeeper
	MaxSessionTimeout time.Duration // default 60 s, or ZooKeeper's twenty ticks when TickTime is set
	ContainerCheck    time.Duration // how often empty containers are reaped; default 100 ms
	TLS               bool          // Addr serves TLS only
	FullJIT           bool          // keep Java's optimising compiler: a slower start and a faster server, for benchmarks
	Config            []string      // more lines for zoo.cfg
}

// ZooKeeper is one ZooKeeper process, with the server's own durability settings.
type ZooKeeper struct {
	*Process
	Addr string
	TLS  *Certificates // nil without TLS

	plainAddr string
}

// StartZooKeeper starts a standalone server.
func StartZooKeeper(tb TB, opts ZooKeeperOptions) *ZooKeeper {
	tb.Helper()
	return startZooKeeper(tb, tempDir(tb, "zookeeper"), opts, nil, func(z *ZooKeeper) error {
		if _, err := z.mntr(); err != nil {
			return err
		}
		return z.answers()
	})
}

func startZooKeeper(tb TB, dir string, opts ZooKeeperOptions, javaArgs []string, ready func(*ZooKeeper) error) *ZooKeeper {
	tb.Helper()
	classpath := zooKeeperClasspath(tb)
	java := findProgram(tb, "", "java", "default-jre-headless")
	plain := reservePort(tb)
	z := &ZooKeeper{Addr: plain.addr(), plainAddr: plain.addr()}

	if opts.TickTime == 0 {
		opts.MaxSessionTimeout = cmp.Or(opts.MaxSessionTimeout, time.Minute)
	}
	tick := opts.tick()
	config := []string{
		"dataDir=" + dir, "clientPortAddress=" + loopback, "clientPort=" + plain.String(),
		fmt.Sprint("tickTime=", tick.Milliseconds()),
		fmt.Sprint("minSessionTimeout=", cmp.Or(opts.MinSessionTimeout, 2*tick).Milliseconds()),
		fmt.Sprint("maxSessionTimeout=", cmp.Or(opts.MaxSessionTimeout, 20*tick).Milliseconds()),
		"maxClientCnxns=0", "4lw.commands.whitelist=*", "admin.enableServer=false",
	}
	if opts.TLS {
		secure := reservePort(tb)
		z.Addr, z.TLS = secure.addr(), newCertificates(tb, dir)
		config = append(config, "secureClientPortAddress="+loopback, "secureClientPort="+secure.String(),
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory", "ssl.clientAuth=none",
			"ssl.keyStore.location="+z.TLS.serverFile, "ssl.trustStore.location="+z.TLS.CAFile)
	}
	args := append([]string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dzookeeper.jmx.log4j.disable=true",
		fmt.Sprint("-Dznode.container.checkIntervalMs=", cmp.Or(opts.ContainerCheck, 100*time.Millisecond).Milliseconds()),
	}, javaArgs...)
	if !opts.FullJIT {
		args = append(args, "-XX:TieredStopAtLevel=1")
	}
	args = append(args, "-cp", classpath, "org.apache.zookeeper.server.quorum.QuorumPeerMain",
		writeLines(tb, dir, "zoo.cfg", slices.Concat(config, opts.Config)...))
	z.Process = StartProcess(tb, "zookeeper at "+z.Addr,
		func() *exec.Cmd { return exec.Command(java, args...) },
		func() error { return ready(z) })
	return z
}

func (o ZooKeeperOptions) tick() time.Duration { return cmp.Or(o.TickTime, 100*time.Millisecond) }

func zooKeeperClasspath(tb TB) string {
	tb.Helper()
	if chosen := os.Getenv("JOBLOCK_ZOOKEEPER_CLASSPATH"); chosen != "" {
		return chosen
	}
	// The manifest of Debian's jar names no logger, and only part of Netty.
	var jars []string
	for _, name := range []string{"zookeeper", "slf4j-simple", "netty-codec", "netty-resolver", "netty-transport-native-unix-common"} {
		jars = append(jars, "/usr/share/java/"+name+".jar")
	}
	if _, err := os.Stat(jars[0]); err != nil {
		tb.Fatalf("servers: %v: install the package zookeeper, or set JOBLOCK_ZOOKEEPER_CLASSPATH", err)
	}
	return strings.Join(jars, ":")
}

// FourLetter returns the server's answer to a four-letter command, such as "wchs" or "dump".
func (z *ZooKeeper) FourLetter(command string) string {
	z.tb.Helper()
	answer, err := z.fourLetter(command, waitTimeout)
	must(z.tb, "send "+command+" to "+z.name, err)
	return answer
}

// Mntr returns the server's figures by name, such as "zk_watch_count". It fails if the server is not serving.
func (z *ZooKeeper) Mntr() map[string]string {
	z.tb.Helper()
	figures, err := parseMntr(z.FourLetter("mntr"))
	must(z.tb, z.name, err)
	return figures
}

// answers checks that the process listens. The TLS port opens after the plain one, and its first handshake
// loads so many classes that it can outlast a client's timeout.
func (z *ZooKeeper) answers() error {
	if _, err := z.fourLetter("ruok", probeTimeout); err != nil || z.TLS == nil {
		return err
	}
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: waitTimeout}, "tcp", z.Addr, z.TLS.ClientConfig())
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// mntr is Mntr for a server that may be down, paused or between leaders.
func (z *ZooKeeper) mntr() (map[string]string, error) {
	answer, err := z.fourLetter("mntr", probeTimeout)
	if err != nil {
		return nil, err
	}
	return parseMntr(answer)
}

func parseMntr(answer string) (map[string]string, error) {
	figures := parseFields(answer, "\t")
	if figures["zk_server_state"] == "" {
		return nil, fmt.Errorf("not serving: %q", answer)
	}
	return figures, nil
}

func (z *ZooKeeper) fourLetter(command string, timeout time.Duration) (string, error) {
	conn, err := net.DialTimeout("tcp", z.plainAddr, timeout)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, command); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// parseFields reads one name and value from each line that has the separator.
func parseFields(text, separator string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, separator); ok {
			fields[name] = strings.TrimSpace(value)
		}
	}
	return fields
}
