package asynqlock

import (
	"cmp"
	"fmt"
	"log"
	"os"

	"github.com/hibiken/asynq"
)

// A leveledLog follows a Logger and a LogLevel as asynq's own logger does,
// which is not exported.
type leveledLog struct {
	logger asynq.Logger
	least  asynq.LogLevel
}

func newLeveledLog(logger asynq.Logger, least asynq.LogLevel) leveledLog {
	if logger == nil {
		logger = stderrLogger{log.New(os.Stderr, fmt.Sprintf("asynq: pid=%d ", os.Getpid()), log.LstdFlags|log.Lmicroseconds|log.LUTC)}
	}
	return leveledLog{logger, cmp.Or(least, asynq.InfoLevel)}
}

func (l leveledLog) printf(level asynq.LogLevel, format string, args ...any) {
	if level < l.least {
		return
	}
	message := fmt.Sprintf(format, args...)
	switch level {
	case asynq.DebugLevel:
		l.logger.Debug(message)
	case asynq.InfoLevel:
		l.logger.Info(message)
	case asynq.WarnLevel:
		l.logger.Warn(message)
	default:
		l.logger.Error(message)
	}
}

// stderrLogger writes what asynq's default logger does.
type stderrLogger struct{ out *log.Logger }

func (l stderrLogger) Debug(args ...any) { l.out.Print("DEBUG: ", fmt.Sprint(args...)) }
func (l stderrLogger) Info(args ...any)  { l.out.Print("INFO: ", fmt.Sprint(args...)) }
func (l stderrLogger) Warn(args ...any)  { l.out.Print("WARN: ", fmt.Sprint(args...)) }
func (l stderrLogger) Error(args ...any) { l.out.Print("ERROR: ", fmt.Sprint(args...)) }
func (l stderrLogger) Fatal(args ...any) { l.out.Fatal("FATAL: ", fmt.Sprint(args...)) }
