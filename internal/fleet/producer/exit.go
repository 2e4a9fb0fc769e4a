package producer

import (
	"errors"

	"github.com/stoker/stoker/internal/data/option"
)

// ErrUsage marks an error in the command itself, as opposed to its files or the fleet. A column that an input
// lacks is the file's fault, since the same command may suit the next shard.
var ErrUsage = errors.New("wrong usage")

type usageError struct{ error }

func (usageError) Is(target error) bool             { return target == ErrUsage }
func (e usageError) Spell(s option.Spelling) string { return s.Of(e.error) }

func usagef(format string, args ...any) error { return usageError{option.Errorf(format, args...)} }

// ExitStatus is the program's exit status for what [Run] or [Check] returned: 0 when every row
// succeeded, 1 when the job could not run or finish, 2 for wrong usage and 3 for failed rows.
func ExitStatus(summary Summary, err error) int {
	switch {
	case errors.Is(err, ErrUsage):
		return 2
	case err != nil:
		return 1
	case summary.Failed > 0:
		return 3
	}
	return 0
}
