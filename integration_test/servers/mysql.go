package servers

import (
	"context"
	"database/sql"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/go-sql-driver/mysql"
)

// MySQLUser is the account in every DSN. It has all rights on the databases from NewDatabase and no others,
// so read_only binds it.
const MySQLUser = "joblock"

// MySQLOptions are the choices for StartMySQL.
type MySQLOptions struct {
	Password string   // of MySQLUser
	TLS      bool     // refuse TCP connections without TLS
	Args     []string // more arguments for the server, such as "--sql-mode="

	env []string // more variables for the server
}

// MySQL is one MariaDB or MySQL process, with the server's own durability settings.
type MySQL struct {
	*Process
	Addr      string
	Admin     *sql.DB // root, over a Unix socket; it keeps no idle connection, so it works straight after a restart
	IsMariaDB bool
	TLS       *Certificates // nil without TLS

	opts      MySQLOptions
	data      string // the folder
	client    *mysql.Config
	databases atomic.Int64
}

// StartMySQL starts MariaDB, or the server that JOBLOCK_MYSQLD names.
func StartMySQL(tb TB, opts MySQLOptions) *MySQL {
	tb.Helper()
	m := startMySQL(tb, opts, nil)
	m.createUser(tb)
	return m
}

func (m *MySQL) createUser(tb TB) {
	tb.Helper()
	_, err := m.Admin.Exec("CREATE USER ?@'%' IDENTIFIED BY ?", MySQLUser, m.opts.Password)
	must(tb, "create the user", err)
}

// startMySQL has copyData make the data folder. If that is nil, it is a new installation's.
func startMySQL(tb TB, opts MySQLOptions, copyData func(dir string) error) *MySQL {
	tb.Helper()
	install := mysqlInstallationOf(tb, findProgram(tb, "JOBLOCK_MYSQLD", "mariadbd", "mariadb-server"))
	listen, dir := reservePort(tb), tempDir(tb, "mysql")
	data, socket := filepath.Join(dir, "data"), filepath.Join(dir, "socket")
	if copyData == nil {
		copyData = install.copyData
	}
	must(tb, "copy the data folder", copyData(data))

	m := &MySQL{Addr: listen.addr(), IsMariaDB: install.mariaDB, opts: opts, data: data, client: mysql.NewConfig()}
	m.client.User, m.client.Passwd, m.client.Net, m.client.ParseTime = MySQLUser, opts.Password, "tcp", true
	args := append(install.args(data), "--bind-address="+loopback, "--port="+listen.String(), "--socket="+socket,
		"--tmpdir="+dir, "--pid-file="+filepath.Join(dir, "pid"), "--skip-name-resolve", "--max-connections=1000")
	if opts.TLS {
		m.TLS = newCertificates(tb, dir)
		args = append(args, "--require-secure-transport=ON",
			"--ssl-ca="+m.TLS.CAFile, "--ssl-cert="+m.TLS.serverFile, "--ssl-key="+m.TLS.serverFile)
		m.client.TLSConfig = "joblock" + listen.String()
		must(tb, "register TLS", mysql.RegisterTLSConfig(m.client.TLSConfig, m.TLS.ClientConfig()))
		tb.Cleanup(func() { mysql.DeregisterTLSConfig(m.client.TLSConfig) })
	}

	root := mysql.NewConfig()
	root.User, root.Net, root.Addr, root.InterpolateParams, root.ParseTime = "root", "unix", socket, true, true
	root.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(root)
	must(tb, "configure the admin connection", err)
	m.Admin = sql.OpenDB(connector)
	m.Admin.SetMaxIdleConns(0)
	tb.Cleanup(func() { _ = m.Admin.Close() })

	m.Process = StartProcess(tb, "mysql at "+m.Addr, func() *exec.Cmd {
		cmd := exec.Command(install.program, slices.Concat(args, opts.Args)...)
		cmd.Env = append(cmd.Environ(), opts.env...)
		return cmd
	}, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		return m.Admin.PingContext(ctx)
	})
	return m
}

// Database is an empty database on a MySQL server.
type Database struct {
	Name string
	DSN  string // for go-sql-driver/mysql; with TLS it names a configuration registered in this process only

	config *mysql.Config
}

// NewDatabase creates a database that no other caller gets. It lasts as long as the server.
func (m *MySQL) NewDatabase(tb TB) Database {
	tb.Helper()
	d := Database{Name: fmt.Sprintf("joblock%d", m.databases.Add(1)), config: m.client.Clone()}
	d.config.DBName = d.Name
	d.DSN = d.DSNAt(m.Addr)
	_, err := m.Admin.Exec("CREATE DATABASE " + d.Name)
	must(tb, "create a database", err)
	_, err = m.Admin.Exec("GRANT ALL ON "+d.Name+".* TO ?@'%'", MySQLUser)
	must(tb, "grant rights", err)
	return d
}

// DSNAt returns the DSN with another address, such as a Proxy's.
func (d Database) DSNAt(addr string) string {
	config := d.config.Clone()
	config.Addr = addr
	return config.FormatDSN()
}
