package asynqlock

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/joblock/joblock/middleware/asynqlock/internal/broker"
)

// entryKeyPrefix sets the keys of entries apart from task types, which are the
// keys of [Singleton]: a running task must not hold up the next enqueue.
const entryKeyPrefix = "asynq:schedule:"

// An entry is a task registered with a Scheduler.
type entry struct {
	id   string // the same on every replica
	spec string
	task *asynq.Task
	own  []asynq.Option // those given to NewTask
	opts []asynq.Option // those given to Register

	// enqueued is the latest tick that this process has enqueued. Only the
	// entry's job uses it, and that never runs twice at once.
	enqueued time.Time
}

func newEntry(spec string, task *asynq.Task, opts []asynq.Option) (*entry, error) {
	if task == nil {
		return nil, errors.New("the task is nil")
	}
	// Unread, a TaskID among these would be silently overridden by the tick's.
	own, err := broker.OptionsOfTask(task)
	if err != nil {
		return nil, err
	}
	e := &entry{spec: spec, task: task, own: own, opts: slices.Clone(opts)}
	if slices.Contains(e.all(), nil) {
		return nil, errors.New("an option is nil")
	}
	e.id = fmt.Sprintf("%.200s:%s", task.Type(), e.digest())
	if name, ok := lastOption[string](e.all(), asynq.TaskIDOpt); ok {
		e.id = name
	}
	return e, checkEnqueueable(task, e.all())
}

func (e *entry) key() string { return entryKeyPrefix + e.id }

// all returns the options in a new slice, in the order in which asynq applies them.
func (e *entry) all() []asynq.Option { return slices.Concat(e.own, e.opts) }

// digest stands for the spec, type, payload and Register's options, whatever
// the options' order and the zone of their times. Replicas of different
// versions must agree on it, so its format cannot change.
func (e *entry) digest() string {
	values := map[asynq.OptionType]string{}
	for _, opt := range e.opts {
		switch opt.Type() { // the later of these two overrides the other
		case asynq.ProcessAtOpt, asynq.ProcessInOpt:
			delete(values, asynq.ProcessAtOpt)
			delete(values, asynq.ProcessInOpt)
		}
		value := opt.Value()
		if at, ok := value.(time.Time); ok {
			value = at.UTC().Format(time.RFC3339Nano)
		}
		values[opt.Type()] = fmt.Sprint(value)
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %x", strings.Fields(e.spec), e.task.Type(), e.task.Payload())
	for _, kind := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(hash, " %d=%q", kind, values[kind])
	}
	return fmt.Sprintf("%.12x", hash.Sum(nil))
}

// lastOption returns the value of the option of this kind that is in force.
func lastOption[T string | time.Duration](opts []asynq.Option, kind asynq.OptionType) (value T, ok bool) {
	for _, opt := range slices.Backward(opts) {
		if opt.Type() == kind {
			value, ok = opt.Value().(T)
			break
		}
	}
	return value, ok
}

// checkEnqueueable refuses at the start what asynq would refuse at every tick.
func checkEnqueueable(task *asynq.Task, opts []asynq.Option) error {
	if strings.TrimSpace(task.Type()) == "" {
		return errors.New("the task's type is blank")
	}
	for _, opt := range opts {
		if text, ok := opt.Value().(string); ok && strings.TrimSpace(text) == "" {
			return fmt.Errorf("%v: the name must not be blank", opt)
		}
		if ttl, ok := opt.Value().(time.Duration); ok && opt.Type() == asynq.UniqueOpt && ttl < time.Second {
			return fmt.Errorf("%v: the time must be at least 1s", opt)
		}
	}
	return nil
}
