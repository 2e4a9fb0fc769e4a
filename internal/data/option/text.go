package option

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Spelling is how a front end writes options.
type Spelling int

// The spellings of one option are --pair-column, pair_column and pairs.
const (
	AsFlag Spelling = iota
	InJob
	InRequest
)

// ForJob is the spelling of a job that was published, or else was typed as a command.
func ForJob(published bool) Spelling {
	if published {
		return InJob
	}
	return AsFlag
}

// Of words a value: a [Key], a [Text], or else as it prints.
func (s Spelling) Of(value any) string {
	if mention, ok := value.(speller); ok {
		return mention.Spell(s)
	}
	return fmt.Sprint(value)
}

type speller interface{ Spell(Spelling) string }

// Key names an option, as a published job does.
type Key string

// requestKeys are what a request has in place of a job's columns.
var requestKeys = map[Key]Key{"column": "texts", "pair_column": "pairs", "image_column": "images", "messages_column": "conversations"}

// KeyOf is the key of the flag with this name.
func KeyOf(flag string) Key { return Key(strings.ReplaceAll(flag, "-", "_")) }

// Flag is the name of the key's flag.
func (k Key) Flag() string { return strings.ReplaceAll(string(k), "_", "-") }

// Spell writes the option's name.
func (k Key) Spell(s Spelling) string {
	switch s {
	case AsFlag:
		return "--" + k.Flag()
	case InRequest:
		return string(cmp.Or(requestKeys[k], k))
	}
	return string(k)
}

// Is mentions the option with a value, as in "--long error" or "long: error".
func (k Key) Is(value any) Text { return Textf("%v", setting{k, value}) }

type setting struct {
	key   Key
	value any
}

func (t setting) Spell(s Spelling) string {
	switch {
	case s == InJob, s == InRequest && (t.value == true || t.value == false):
		return fmt.Sprintf("%s: %v", t.key.Spell(s), t.value)
	case t.value == true:
		return t.key.Spell(s)
	case t.value == false:
		return ("no_" + t.key).Spell(s)
	}
	return fmt.Sprintf("%s %v", t.key.Spell(s), t.value)
}

// Text is a message that holds the options it mentions as values.
type Text struct {
	format string
	args   []any
}

// Textf is [fmt.Sprintf], put off until the reader is known.
func Textf(format string, args ...any) Text { return Text{format, args} }

// Spell writes the message.
func (t Text) Spell(s Spelling) string {
	args := slices.Clone(t.args)
	for i, arg := range args {
		if mention, ok := arg.(speller); ok {
			args[i] = errors.New(mention.Spell(s)) // an error suits %w as well as %s
		}
	}
	return fmt.Errorf(t.format, args...).Error()
}

func (t Text) String() string { return t.Spell(AsFlag) }

// Error is an error that mentions options. Wrap it with [Errorf]: any other wrapper fixes its spelling as flags.
type Error struct {
	Text
	wrapped error
}

// Errorf is [fmt.Errorf] for a message that mentions options, or wraps one that may.
func Errorf(format string, args ...any) error {
	return &Error{Textf(format, args...), fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.String() }
func (e *Error) Unwrap() error { return e.wrapped }
