package locker

// Kept counts the queues, claims and calls that l has on its books.
func (l *Locker) Kept() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queues) + len(l.claims) + l.users
}
