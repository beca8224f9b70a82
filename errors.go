package tiered

import (
	"errors"
	"fmt"
	"time"

	"github.com/tiered-go/tiered/internal/suggest"
)

// Errors to branch on with [errors.Is]. A canceled run's error is [context.Canceled].
var (
	// ErrNotFound means that no such job, run, task or schedule exists.
	ErrNotFound = errors.New("tiered: not found")
	// ErrExists means that a job or schedule has that name already.
	ErrExists = errors.New("tiered: already exists")
	// ErrInvalid means that a declaration, an argument or a value is at fault.
	ErrInvalid = errors.New("tiered: invalid")
	// ErrQueueFull means that [Job.MaxQueued] runs are waiting.
	ErrQueueFull = errors.New("tiered: queue is full")
	// ErrNotStarted means that no started scheduler could take the run.
	ErrNotStarted = errors.New("tiered: scheduler is not started")
	// ErrShutdown means that [Scheduler.Shutdown] has been called.
	ErrShutdown = errors.New("tiered: scheduler is shut down")
	// ErrAlreadyDone is what a [Task.Repair] returns to say that the work took effect.
	ErrAlreadyDone = errors.New("tiered: already done")
)

// TaskError is one task's failure. A failed run's error wraps one for each task
// that failed. Read back from a durable store, Err keeps only its text.
type TaskError struct {
	Task     string
	Attempts int
	Err      error
}

func (e *TaskError) Error() string {
	if e.Attempts > 1 {
		return fmt.Sprintf("task %q, after %d attempts: %v", e.Task, e.Attempts, e.Err)
	}
	return fmt.Sprintf("task %q: %v", e.Task, e.Err)
}

func (e *TaskError) Unwrap() error { return e.Err }

// PanicError is the failure of an attempt that panicked or called [runtime.Goexit].
type PanicError struct {
	Value any // what was given to panic; nil after Goexit
	Stack []byte
}

func (e *PanicError) Error() string {
	if e.Value == nil {
		return "left by runtime.Goexit, as t.FailNow does, without returning"
	}
	return fmt.Sprintf("panic: %v", e.Value)
}

// Unwrap returns the panic's value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// Permanent marks err so that its task is not tried again. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// RetryAfter marks err so that the next attempt, if [Retry.Attempts] allows one,
// comes after d; 0 is at once. It returns nil for nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &delayedError{err, max(d, 0)}
}

// IsPermanent reports whether err was marked by [Permanent].
func IsPermanent(err error) bool {
	_, ok := ownMark[*permanentError](err)
	return ok
}

// RetryDelay returns the delay that [RetryAfter] gave err, if it did.
func RetryDelay(err error) (time.Duration, bool) {
	if mark, ok := ownMark[*delayedError](err); ok {
		return mark.delay, true
	}
	return 0, false
}

// ownMark is errors.As, except that it does not look inside another task's failure:
// a child that gave up does not thereby stop its parent's retries.
func ownMark[T error](err error) (mark T, ok bool) {
	switch err := err.(type) { //nolint:errorlint // this is the walk
	case T:
		return err, true
	case *TaskError:
	case interface{ Unwrap() error }:
		return ownMark[T](err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			if mark, ok = ownMark[T](inner); ok {
				break
			}
		}
	}
	return mark, ok
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

type delayedError struct {
	error
	delay time.Duration
}

func (e *delayedError) Unwrap() error { return e.error }

// wordedError matches its causes without repeating their words.
type wordedError struct {
	text   string
	causes []error
}

func (e *wordedError) Error() string   { return e.text }
func (e *wordedError) Unwrap() []error { return e.causes }

// errorf returns an error that is kind to errors.Is, as well as what %w wraps.
func errorf(kind error, format string, args ...any) error {
	err := fmt.Errorf("tiered: "+format, args...)
	return &wordedError{err.Error(), []error{kind, err}}
}

// didYouMean words the names that are near a wrong one, for the end of a message.
func didYouMean(wrong string, names []string) string {
	near := suggest.Near(wrong, names, 3)
	if len(near) == 0 {
		return ""
	}
	text := fmt.Sprintf("; did you mean %q", near[0])
	for _, name := range near[1:] {
		text += fmt.Sprintf(" or %q", name)
	}
	return text + "?"
}
