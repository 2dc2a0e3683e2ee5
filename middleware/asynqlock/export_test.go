package asynqlock

import "github.com/joblock/joblock/middleware/asynqlock/internal/broker"

// Dispatcher lets a test say that asynq has made a call that is not known.
func (s *Server) Dispatcher() broker.Dispatcher { return &s.dispatcher }
