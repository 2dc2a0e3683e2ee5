package broker

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/hibiken/asynq"
)

// SlotsInUse returns a function that counts the server's slots that are taken,
// including one for a dequeue that is under way. asynq frees a slot as the very
// last step of an attempt.
func SlotsInUse(server *asynq.Server) (count func() int, err error) {
	processor := reflect.ValueOf(server).Elem().FieldByName("processor")
	if processor.Kind() == reflect.Pointer && processor.Elem().Kind() == reflect.Struct {
		if slots := processor.Elem().FieldByName("sema"); slots.Kind() == reflect.Chan {
			return slots.Len, nil
		}
	}
	return nil, errors.New("this version of asynq does not keep a server's slots as v0.26 does")
}

// OptionsOfTask reads the options given to NewTask, for which asynq has no getter.
func OptionsOfTask(task *asynq.Task) ([]asynq.Option, error) {
	for field, value := range reflect.ValueOf(task).Elem().Fields() {
		if field.Type == reflect.TypeFor[[]asynq.Option]() {
			return slices.Clone(*(*[]asynq.Option)(value.Addr().UnsafePointer())), nil
		}
	}
	return nil, errors.New("this version of asynq does not keep a task's options as v0.26 does")
}

// ExhaustedTask returns the task's ID if line is what asynq logs before it archives one.
func ExhaustedTask(line string) (id string, ok bool) {
	return strings.CutPrefix(line, "Retry exhausted for task id=")
}
