package locker

// Kept counts the queues, claims and calls that l still has.
func (l *Locker) Kept() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queues) + len(l.claims) + l.sessionUsers
}
