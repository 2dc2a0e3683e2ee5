package zklock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/joblock/joblock/locker"
)

const format = "1"

// A layout is the persistent nodes under the root.
type layout struct {
	format, locks, marks, jobs string
	acl                        []zk.ACL
}

func newLayout(root string, authenticated bool) layout {
	l := layout{format: root + "/format", locks: root + "/locks", marks: root + "/marks", jobs: root + "/job-records", acl: zk.WorldACL(zk.PermAll)}
	if authenticated {
		l.acl = zk.AuthACL(zk.PermAll)
	}
	return l
}

func (l layout) key(key string) string { return l.locks + "/" + escape(key) }

// fenceBase is added to a claim's zxid to make its fence: when the locks node
// was made, in microseconds. Zxids start again on an ensemble that has lost its
// data, and resources would refuse every new holder.
func fenceBase(locks *zk.Stat) int64 { return locks.Ctime * 1000 }

// checkOwnership refuses a root in which another application has nodes of our
// names. The format node is made before the others, so it is read after them.
func (l layout) checkOwnership(ctx context.Context, z *zkSession) error {
	for _, name := range []string{l.locks, l.marks} {
		data, _, err := z.get(ctx, name)
		if errors.Is(err, zk.ErrNoNode) {
			continue
		}
		if err == nil {
			_, _, err = z.get(ctx, l.format)
		}
		if len(data) > 0 || errors.Is(err, zk.ErrNoNode) {
			return fmt.Errorf("%w: the node %q is not joblock's; use another root, such as %q; if the root is joblock's and was half deleted, create %q with the data %s",
				locker.ErrRefused, name, path.Dir(name)+"/joblock", l.format, format)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ensure creates what is missing, and checks the stored format.
func (l layout) ensure(ctx context.Context, z *zkSession) error {
	for {
		if err := l.checkFormat(ctx, z); !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if err := except(l.create(ctx, z, l.format, []byte(format)), zk.ErrNodeExists); err != nil {
			return err
		}
	}
}

func (l layout) checkFormat(ctx context.Context, z *zkSession) error {
	stored, _, err := z.get(ctx, l.format)
	if err == nil && string(stored) != format {
		return fmt.Errorf("%w: the locks are stored in format %q, and this release reads format %s", locker.ErrRefused, stored, format)
	}
	return err
}

// create makes a persistent node, and any that are missing above it.
func (l layout) create(ctx context.Context, z *zkSession, name string, data []byte) error {
	for {
		err := z.do(ctx, name, func() error {
			_, err := z.conn.Create(name, data, zk.FlagPersistent, l.acl)
			return err
		})
		if !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if err := except(l.create(ctx, z, path.Dir(name), nil), zk.ErrNodeExists); err != nil {
			return err
		}
	}
}

// escape makes a node's name of any key. ZooKeeper refuses ".", "..", control
// bytes and much of Unicode, and "/" would nest. It maps each prefix of a key
// to a prefix of its name.
func escape(key string) string {
	const hex = "0123456789ABCDEF"
	name := make([]byte, 0, len(key))
	for i, c := range []byte(key) {
		isLetterOrDigit := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if isLetterOrDigit || c == '-' || c == '_' || c == ':' || c == '.' && i > 0 {
			name = append(name, c)
		} else {
			name = append(name, '%', hex[c>>4], hex[c&15])
		}
	}
	return string(name)
}

// isEscaped reports whether name is what escape makes of some key.
func isEscaped(name string) bool {
	key, err := url.PathUnescape(name)
	return err == nil && escape(key) == name
}

// A place is a claim's node, named session.claim-limit-sequence.
type place struct {
	name     string
	limit    int
	sequence int64
	held     bool
}

func parsePlace(name string) (p place, ok bool) {
	_, rest, _ := strings.Cut(name, "-")
	limitText, sequenceText, _ := strings.Cut(rest, "-")
	limit, _ := strconv.Atoi(limitText)
	sequence, err := strconv.ParseInt(sequenceText, 10, 64)
	// Some versions wrap round to negative numbers.
	return place{name: name, limit: limit, sequence: sequence & 0xffffffff}, err == nil && limit > 0
}

// A keyLine is a key's nodes in order.
type keyLine struct {
	locker.Line
	places []place
}

// newLine passes over children that are not claims.
func newLine(children []string) keyLine {
	places := make([]place, 0, len(children))
	for _, name := range children {
		if p, ok := parsePlace(name); ok {
			places = append(places, p)
		}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Compare(a.sequence, b.sequence) })
	line := keyLine{places: places}
	for i := range places {
		places[i].held = line.Add(places[i].limit)
	}
	return line
}

// A record is the data of a claim's node.
type record struct {
	revoked bool
	since   int64 // milliseconds since 1970; 0 if it entered when the node was made
	holder  string
	label   string
}

func (r record) encode() []byte {
	state := "live"
	if r.revoked {
		state = "revoked"
	}
	if r.label != "" && !r.revoked { // the first release would not see the revocation
		state += ":" + escape(r.label)
	}
	return fmt.Appendf(nil, "%s %d %s", state, r.since, r.holder)
}

func decode(data []byte) record {
	state, rest, _ := strings.Cut(string(data), " ")
	sinceText, holder, _ := strings.Cut(rest, " ")
	since, _ := strconv.ParseInt(sinceText, 10, 64)
	state, escaped, _ := strings.Cut(state, ":")
	label, _ := url.PathUnescape(escaped) // it is only shown
	return record{revoked: state == "revoked", since: since, holder: holder, label: label}
}

// edit changes a claim's record. It returns the version that the node has while
// it is not revoked, or 0. A node that is gone is no error.
func (z *zkSession) edit(ctx context.Context, name string, change func(*record)) (version int32, err error) {
	for {
		data, stat, err := z.get(ctx, name)
		if err == nil {
			r := decode(data)
			change(&r)
			stat, err = z.set(ctx, name, r.encode(), stat.Version)
			if err == nil && !r.revoked {
				return stat.Version, nil
			}
		}
		if errors.Is(err, zk.ErrNoNode) {
			return 0, nil
		}
		if !errors.Is(err, zk.ErrBadVersion) {
			return 0, err
		}
	}
}
