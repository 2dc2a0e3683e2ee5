package storeurl

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/joblock/joblock/locker"
)

// Every password in these tables is made of the pieces Zq and Xj.
var accepted = []struct{ url, label, user, password string }{
	{"redis://cache", "redis://cache:6379", "", ""},
	{"  REDIS://cache:7000/3\n", "redis://cache:7000/3", "", ""},
	{`"valkeys://[::1]/"`, "rediss://[::1]:6379", "", ""},
	{"redis://[fe80::1%25eth0]:1?dial_timeout=1s&namespace=a&disposable=1", "redis://[fe80::1%eth0]:1", "", ""},
	{"redis://:Zq@Xj/#?: Zq@my_cache", "redis://my_cache:6379", "", "Zq@Xj/#?: Zq"},
	{"redis://app:Zq%40Xj@cache", "redis://cache:6379", "app", "Zq@Xj"},
	{"redis://app:Zq%Xj@cache", "redis://cache:6379", "app", "Zq%Xj"},
	{"redis://cache?password=Zq+Xj==", "redis://cache:6379", "", "Zq+Xj=="},
	{"redis+sentinel://:Zq@a, b:1,[::1]/main/2?sentinel_password=Xj", "redis+sentinel://a:26379,b:1,[::1]:26379/main/2", "", "Zq"},
	{"rediss-sentinel://a?master_name=main", "rediss+sentinel://a:26379", "", ""},
	{"rediss+cluster://a,b/0?replica_ack=false", "rediss+cluster://a:6379,b:6379/0", "", ""},
	{"mariadb://me@corp:Zq@db/app?table=locks&tls=true", "mysql://db:3306/app", "me@corp", "Zq"},
	{"jdbc:mysql://db/app?user=me&password=Zq", "mysql://db:3306/app", "me", "Zq"},
	{"me:Zq%41?=Xj@tcp(db:1)/app?charset=utf8mb4,utf8&parseTime=True&loc=Local", "mysql://db:1/app", "me", "Zq%41?=Xj"},
	{"mysql://me:Zq@tcp(db)/app", "mysql://db:3306/app", "me", "Zq"},
	{"me@unix(/run/mysqld.sock)/app", "mysql://unix(/run/mysqld.sock)/app", "me", ""},
	{"zookeeper://me:Zq@a,b:1/apps/locks/", "zk://a:2181,b:1/apps/locks", "me", "Zq"},
	{"zks://a", "zks://a:2281", "", ""},
}

var refused = map[string]string{
	" ":                                        "empty",
	"localhost:6379":                           "does not begin with a scheme",
	"me:Zq@db/app":                             "does not begin with a scheme",
	"redis:/:Zq@cache":                         "does not begin with a scheme",
	"postgres://me:Zq@db/app":                  `unknown scheme "postgres"`,
	"redis://":                                 "host is missing",
	"redis://:Zq@":                             "host is missing",
	"redis://me:Zq":                            "port is not a number",
	"redis://me:Zq/Xj?Zq=Xj":                   "port is not a number",
	"redis://cache:65536":                      "port is not a number",
	"redis://::1":                              "brackets",
	"redis://a b":                              "neither a name nor an IP address",
	"redis://a,b":                              "redis+cluster://",
	"redis://:Zq@cache/x":                      "database number",
	"redis://:Zq@cache?namspace=a":             "namspace",
	"redis://cache?disposable":                 "name=value",
	"redis://cache?disposable=maybe":           "true or false",
	"redis://cache?password=Zq@Xj":             "cannot tell where the password ends",
	"redis://:Zq?Xj=Zq@cache":                  "cannot tell where the password ends",
	"redis://cache?password=Zq&Xj=Zq":          "%26",
	"redis://cache?db=1;password=Zq":           "separate options with &",
	"redis://cache/0&password=Zq":              "must follow a ?",
	"rediss://cache?tls=false":                 "contradicts",
	"rediss://cache?key=a.pem":                 "needs cert",
	"redis+sentinel://a,b":                     "primary's name",
	"redis+sentinel://a/m?route_randomly=true": "live on the primary",
	"redis+cluster://a/1":                      "only database 0",
	"mysql://me:Zq@db":                         "database",
	"mysql://a,b/app":                          "one host",
	"mysql://db/app?strict=true":               "strict",
	"mysql://db/app?pasword=Zq":                "unknown option pasword",
	"mysql://db/app?tls=custom":                "ca=FILE",
	"mysql://db/app?timeout=soon":              "duration",
	"mysql://db/app?ssl-mode=REQUIRED":         "tls=true",
	"mysql://db/app?sslmode=require":           "tls=true",
	"jdbc:mysql://db/app?useSSL=true":          "tls=true",
	"mysql://me%3AZq@db/app":                   "not as %3A",
	"zk://a,zk://b":                            "scheme once",
	"zk://a/root,b/root":                       "one path",
	"zk://me:Zq@a,zk://me:Zq@b":                "cannot tell where the password ends",
	"zk://Zq@a":                                "both parts",
	"zk://a:2181/x@y":                          "%40",
	"zk://a/x%0Ay":                             "cannot be printed",
	"zk://a?table=x":                           "unknown option table",
}

func TestURLsAsPeopleTypeThemAreUnderstood(t *testing.T) {
	for _, c := range accepted {
		l, err := Parse(c.url)
		require.NoError(t, err, c.url)
		assert.Equal(t, c.label, l.String())
		p, err := split(c.url)
		require.NoError(t, err)
		assert.Equal(t, []string{c.user, c.password}, []string{p.user, p.password}, c.url)
	}
}

func TestAMistakeIsNamedWithoutThePassword(t *testing.T) {
	for url, cause := range refused {
		_, err := Parse(url)
		require.ErrorContains(t, err, cause, url)
		assert.NotRegexp(t, "Zq|Xj", err.Error())
	}
}

func TestRedisGetsTheCredentialsAndTheDatabase(t *testing.T) {
	server := miniredis.RunT(t)
	server.RequireAuth("p@ss/w#rd")
	for _, credentials := range []string{":p@ss/w#rd", "p%40ss%2Fw%23rd"} {
		l, err := Parse("redis://" + credentials + "@" + server.Addr() + "/3?disposable=true&namespace=billing")
		require.NoError(t, err)
		store, closeClient, err := l.Open()
		require.NoError(t, err)
		locks, err := locker.Open(t.Context(), store)
		require.NoError(t, err)
		_, err = locks.Check(t.Context())
		assert.NoError(t, err)
		assert.NoError(t, locks.Close())
		assert.NoError(t, closeClient())
	}
	assert.Contains(t, strings.Join(server.DB(3).Keys(), " "), "billing")
}

func TestAnUnusableCertificateFileIsNamed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "empty.pem")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for option, cause := range map[string]string{
		"ca=" + file: "no PEM certificate", "ca=" + file + ".gone": "empty.pem.gone", "cert=" + file: "cert and key",
	} {
		l, err := Parse("zk://127.0.0.1?" + option)
		require.NoError(t, err)
		_, _, err = l.Open()
		assert.ErrorContains(t, err, cause)
	}
}

// shown is all that Parse lets out about a URL.
func shown(url string) string {
	l, err := Parse(url)
	if err != nil {
		return err.Error()
	}
	return l.String()
}

func FuzzAnyTextGetsOnePrintableLine(f *testing.F) {
	for _, c := range accepted {
		f.Add(c.url)
	}
	for url := range refused {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		assert.True(t, printable(shown(url)), "%q", shown(url))
	})
}

// A password has leaked if what is shown differs from one password to another.
func FuzzWhatIsShownDoesNotDependOnThePassword(f *testing.F) {
	for _, password := range []string{"", "a@b", "a/b", "12/b", "a?b=c", "a#b", "%zz", "a:b", "x@tcp(y)/z", "//a", "\n", "a'"} {
		f.Add(password)
	}
	f.Fuzz(func(t *testing.T, password string) {
		for _, form := range [][2]string{
			{"redis://:", "@cache/1"}, {"redis://me:", "@cache:x"}, {"redis+cluster://me:", "@a,b?x=y"},
			{"mysql://me:", "@db/app"}, {"zk://me:", "@a,b/root"}, {"me:x", "@tcp(db)/app"}, {"me:x", "@tcp(db)/"},
		} {
			if got := shown(form[0] + password + form[1]); !strings.Contains(got, "cannot tell where the password ends") {
				assert.Equal(t, shown(form[0]+"x"+form[1]), got)
			}
		}
		p, err := split("zk://" + url.UserPassword("me", password).String() + "@a")
		require.NoError(t, err)
		assert.Equal(t, password, p.password, "an escaped password always works")
	})
}
