package asynqlock

import (
	"cmp"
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

// Named names a scheduler entry, so that it stays the same job across deploys and
// edits of its spec, task or options. Unlike [asynq.TaskID] it holds no tick back.
// Give it to [Scheduler.Register], to NewTask or in a provider's config.
func Named(name string) asynq.Option { return nameOption(name) }

// nameOptionType is one that asynq does not have, and so ignores.
const nameOptionType asynq.OptionType = -1

type nameOption string

func (n nameOption) String() string       { return fmt.Sprintf("Named(%q)", string(n)) }
func (nameOption) Type() asynq.OptionType { return nameOptionType }
func (n nameOption) Value() any           { return string(n) }

// An entry is a task registered with a Scheduler. PreEnqueueFunc may change the
// task and opts, so all else is worked out beforehand.
type entry struct {
	spec string
	task *asynq.Task
	opts []asynq.Option // those given to Register

	id      string // the same on every replica
	key     string // that its job asks for, which is the first release's
	target  string // with the Redis database, tells it from other entries that ask for that key
	version string // changes with any edit
	group   string // is shared by entries of its type, spec and queue
	shown   broker.Entry
}

func newEntry(spec string, task *asynq.Task, opts []asynq.Option) (*entry, error) {
	if task == nil {
		return nil, errors.New("the task is nil")
	}
	e := &entry{spec: spec, task: task, opts: slices.Clone(opts)}
	all, err := e.allOptions()
	if err != nil {
		return nil, err
	}
	if slices.Contains(all, nil) {
		return nil, errors.New("an option is nil")
	}
	queue := queueOf(all)
	e.group = shortHash("%q %q %q", strings.Fields(spec), task.Type(), queue)
	e.version = e.digest(all, task.Headers())
	name, isNamed := lastOption(all, nameOptionType)
	if !isNamed {
		name, isNamed = lastOption(all, asynq.TaskIDOpt)
	}
	if isNamed {
		e.id, e.key, e.target = name, entryKeyPrefix+name, queue
	} else {
		kind := fmt.Sprintf("%.200s:", task.Type())
		e.id, e.key, e.target = kind+e.version, entryKeyPrefix+kind+e.digest(e.opts, nil), e.version
	}
	e.shown = broker.Entry{ID: strings.ToValidUTF8(e.id, "?"), Spec: spec, Type: strings.ToValidUTF8(task.Type(), "?"), Payload: task.Payload()}
	for _, opt := range all {
		e.shown.Options = append(e.shown.Options, opt.String())
	}
	return e, checkEnqueueable(task, all)
}

// name is that of its job in this replica's schedule.
func (e *entry) name() string { return entryKeyPrefix + e.id }

// allOptions returns those of NewTask and of Register, in the order in which asynq applies them.
func (e *entry) allOptions() ([]asynq.Option, error) {
	own, err := broker.OptionsOfTask(e.task)
	return append(own, e.opts...), err
}

func queueOf(opts []asynq.Option) string {
	queue, _ := lastOption(opts, asynq.QueueOpt)
	return cmp.Or(queue, "default")
}

// digest stands for the spec, type, payload and these options and headers, whatever
// the options' order and the zone of their times. Replicas of different
// versions must agree on it, so its format cannot change.
func (e *entry) digest(opts []asynq.Option, headers map[string]string) string {
	values := map[asynq.OptionType]string{}
	for _, opt := range opts {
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
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		fmt.Fprintf(hash, " %q=%q", name, headers[name])
	}
	return fmt.Sprintf("%.12x", hash.Sum(nil))
}

// lastOption returns the value of the option of this kind that is in force.
func lastOption(opts []asynq.Option, kind asynq.OptionType) (value string, ok bool) {
	for _, opt := range slices.Backward(opts) {
		if opt.Type() == kind {
			value, ok = opt.Value().(string)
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
