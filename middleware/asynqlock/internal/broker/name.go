package broker

import (
	"strconv"
	"strings"
)

// BacklogName names the backlog of the tasks that wait for all of these keys.
func BacklogName(keys []string) string {
	quoted := make([]string, len(keys))
	for i, key := range keys {
		quoted[i] = strconv.QuoteToASCII(key)
	}
	return strings.Join(quoted, "")
}

// keysOfBacklog undoes BacklogName.
func keysOfBacklog(name string) (keys []string) {
	for name != "" {
		quoted, err := strconv.QuotedPrefix(name)
		if err != nil {
			break
		}
		key, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
		keys = append(keys, key)
		name = name[len(quoted):]
	}
	return keys
}
