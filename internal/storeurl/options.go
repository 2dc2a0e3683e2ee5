package storeurl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// options are the settings after the ?, less those that have been taken.
type options url.Values

var (
	optionName   = regexp.MustCompile(`^[\w.-]+$`)
	secretOption = regexp.MustCompile(`(?i)(pass|password|passwd|pwd|auth|secret|token)=`)
)

// takeOptions keeps a + as it is: in a password or a file's name it is no space.
func (p *parts) takeOptions(query string) error {
	p.options, p.passwordInOptions = options{}, secretOption.MatchString(query)
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, complete := strings.Cut(pair, "=")
		if !complete || !optionName.MatchString(name) {
			return errors.New("an option is not of the form name=value; in a value, write & as %26")
		}
		isPassword := name == "password" || name == "sentinel_password"
		if value = unescape(value); !isPassword && (!printable(value) || secretOption.MatchString(value)) {
			return errors.New("an option's value is malformed; separate options with &")
		}
		p.options[name] = append(p.options[name], value)
	}
	p.user = cmp.Or(p.options.take("user"), p.options.take("username"), p.user)
	if password := p.options.take("password"); password != "" {
		p.password, p.hasPassword = password, true
	}
	return nil
}

// take removes an option, and returns its last value or "".
func (o options) take(name string) string {
	values := o[name]
	delete(o, name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

func (o options) takeBool(name string, absent bool) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(o.take(name), strconv.FormatBool(absent)))
	if err != nil {
		return false, fmt.Errorf("the option %s must be true or false", name)
	}
	return value, nil
}

// unknownOptions returns nil if there are no names.
func unknownOptions[V any](byName map[string]V) error {
	if len(byName) == 0 {
		return nil
	}
	return quotingError{fmt.Errorf("unknown option %s", strings.Join(slices.Sorted(maps.Keys(byName)), ", "))}
}
