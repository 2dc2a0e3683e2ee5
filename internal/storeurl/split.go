package storeurl

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// parts is a URL taken apart. net/url cannot do that: it refuses lists of
// hosts, ends a password at its first / ? or #, and quotes it in its errors.
type parts struct {
	scheme         string
	user, password string
	hasPassword    bool
	hosts          []string // each with its port
	socket         string   // in place of hosts, from a MySQL DSN
	path           string   // without the slashes around it

	options           options
	passwordInOptions bool
}

var (
	schemePrefix = regexp.MustCompile(`^(?i:jdbc:)?([A-Za-z][A-Za-z0-9+-]*)://`)
	dsnAddress   = regexp.MustCompile(`^(tcp|unix)\(([^()]*)\)`)
	hostName     = regexp.MustCompile(`^[\w.-]+$`)

	// pastTheHost matches "credentials" that may as well be a host and a path
	// or options, or a list of URLs, in which the last @ then lies.
	pastTheHost = regexp.MustCompile(`(?s)^[^:]*[/?]|^[^:]+:\d{1,5}/|\?.*=|,\s*[\w+]+://`)
)

// split repeats nothing of raw in its errors but the scheme.
func split(raw string) (*parts, error) {
	raw = strings.TrimSpace(raw)
	for _, quote := range []string{`"`, `'`} { // as left by an env file
		if len(raw) > 1 && strings.HasPrefix(raw, quote) && strings.HasSuffix(raw, quote) {
			raw = raw[1 : len(raw)-1]
		}
	}
	p, rest, decode := &parts{}, raw, unescape
	switch prefix := schemePrefix.FindStringSubmatch(raw); {
	case raw == "":
		return nil, errors.New("it is empty; " + schemeHint)
	case prefix != nil:
		p.scheme, rest = synonyms.Replace(strings.ToLower(prefix[1])), raw[len(prefix[0]):]
		if _, known := schemes[p.scheme]; !known {
			return nil, fmt.Errorf("unknown scheme %q; %s", prefix[1], schemeHint)
		}
	case strings.Contains(raw, "@tcp(") || strings.Contains(raw, "@unix(") || dsnAddress.MatchString(raw):
		p.scheme, decode = "mysql", func(s string) string { return s } // a DSN has no escapes in its credentials
	default:
		return nil, errors.New("it does not begin with a scheme; " + schemeHint)
	}

	if at := strings.LastIndex(rest, "@"); at >= 0 {
		credentials := rest[:at]
		if rest = rest[at+1:]; pastTheHost.MatchString(credentials) && !dsnAddress.MatchString(rest) {
			return nil, errors.New("cannot tell where the password ends; in it write / as %2F and ? as %3F, and after the host write @ as %40")
		}
		p.user, p.password, p.hasPassword = strings.Cut(credentials, ":")
		p.user, p.password = decode(p.user), decode(p.password)
	}

	rest, query, _ := strings.Cut(rest, "?")
	path, err := p.takeHosts(rest)
	if err != nil {
		return nil, err
	}
	if strings.Contains(path, ",") || strings.Contains(rest, "://") {
		return nil, errors.New("write the scheme once, and one path after the last host, as in zk://a,b/root; in a path write a comma as %2C")
	}
	if p.path = strings.Trim(unescape(path), "/"); !printable(p.path) {
		return nil, errors.New("the path has a character that cannot be printed")
	}
	if strings.ContainsAny(path, "&=;") {
		return nil, errors.New("options must follow a ?")
	}
	return p, p.takeOptions(query)
}

// HasCredentials reports whether text is a store's URL that may hold a password,
// whether or not it is a valid one.
func HasCredentials(text string) bool {
	isURL := strings.Contains(text, "@tcp(") || strings.Contains(text, "@unix(")
	if prefix := schemePrefix.FindStringSubmatch(strings.Trim(text, ` "'`)); prefix != nil && !isURL {
		_, isURL = schemes[synonyms.Replace(strings.ToLower(prefix[1]))]
	}
	return isURL && (strings.Contains(text, "@") || secretOption.MatchString(text))
}

// takeHosts returns what follows the hosts.
func (p *parts) takeHosts(s string) (path string, err error) {
	list, path, _ := strings.Cut(s, "/")
	if dsn := dsnAddress.FindStringSubmatch(s); dsn != nil && p.scheme == "mysql" {
		list, path = dsn[2], s[len(dsn[0]):]
		if dsn[1] == "unix" && list != "" && printable(list) {
			p.socket = list
			return path, nil
		}
	}
	for host := range strings.SplitSeq(list, ",") {
		addr, err := withPort(strings.TrimSpace(host), schemes[p.scheme].port)
		if err != nil {
			return "", err
		}
		p.hosts = append(p.hosts, addr)
	}
	return path, nil
}

func withPort(addr, defaultPort string) (string, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		host, port, err = net.SplitHostPort(addr + ":")
	}
	if err != nil {
		return "", errors.New("a host is not of the form name:port; write an IPv6 address in brackets, and a password as user:password@host")
	}
	host, port = unescape(host), cmp.Or(port, defaultPort)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("a port is not a number from 1 to 65535; write a password as user:password@host")
	}
	if host == "" {
		return "", errors.New("a host is missing")
	}
	if _, err := netip.ParseAddr(host); !printable(host) || err != nil && !hostName.MatchString(host) {
		return "", errors.New("a host is neither a name nor an IP address")
	}
	return net.JoinHostPort(host, port), nil
}

func (p *parts) label() string {
	if p.socket != "" {
		return p.scheme + "://unix(" + p.socket + ")/" + p.path
	}
	return strings.TrimSuffix(p.scheme+"://"+strings.Join(p.hosts, ",")+"/"+p.path, "/")
}

// unescape takes text that is not valid percent-encoding, such as the password
// "100%sure", as it stands.
func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
}
