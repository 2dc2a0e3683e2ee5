package group

import "os"

func self() (string, error) { return os.Executable() }

// adoptOrphans leaves them to launchd, which reaps them.
func adoptOrphans() error { return nil }
