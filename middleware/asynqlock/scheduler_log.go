package asynqlock

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/hibiken/asynq"
)

// A schedulerLog follows SchedulerOpts' Logger and LogLevel as asynq's own
// scheduler does, whose logger is not exported.
type schedulerLog struct {
	logger asynq.Logger // nil for standard error
	least  asynq.LogLevel
}

func (l schedulerLog) printf(level asynq.LogLevel, format string, args ...any) {
	if level < l.least {
		return
	}
	message := fmt.Sprintf(format, args...)
	switch {
	case l.logger == nil:
		log.New(os.Stderr, fmt.Sprintf("asynq: pid=%d ", os.Getpid()), log.LstdFlags|log.Lmicroseconds|log.LUTC).
			Print(strings.ToUpper(level.String()), ": ", message)
	case level == asynq.DebugLevel:
		l.logger.Debug(message)
	case level == asynq.InfoLevel:
		l.logger.Info(message)
	case level == asynq.WarnLevel:
		l.logger.Warn(message)
	default:
		l.logger.Error(message)
	}
}
