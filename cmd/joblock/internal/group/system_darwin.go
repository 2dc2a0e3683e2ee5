package group

import "os"

func self() (string, error) { return os.Executable() }

// adoptOrphans leaves them to launchd, which reaps them.
func adoptOrphans() error { return nil }

// processes finds none, so only the command's group is stopped.
func processes() []process { return nil }
