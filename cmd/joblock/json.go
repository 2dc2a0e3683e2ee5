package main

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

func printJSON[Row jsonLease | jsonBacklog | jsonJob](w io.Writer, rows []Row) error {
	text, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	// encoding/json lets C1 controls and bidirectional overrides through.
	_, err = fmt.Fprintln(w, escapeUnprintable(string(text), func(r rune) (escaped string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	}))
	return err
}

// unlessUTF8 returns the bytes of text that a JSON string cannot hold.
func unlessUTF8(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}
