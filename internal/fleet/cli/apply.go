package cli

import (
	"cmp"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

// apply stands in for kong's Parse, as run does for its Run. Those look methods up by name, and a program that can do so
// is linked with every exported method of its libraries: a quarter more in size. It calls only the hooks Validate and
// AfterApply that take a context, and does not check the tag `and`. A test refuses a grammar that needs more.
func apply(parser *kong.Kong, args []string) (*kong.Context, error) {
	parsed, err := kong.Trace(parser, args)
	if err != nil {
		return nil, err
	}
	if parsed.Error != nil {
		return nil, parsed.Error
	}
	if err := answerFlags(parsed); err != nil {
		return nil, err
	}
	if err := parsed.Reset(); err != nil {
		return nil, err
	}
	if _, err := parsed.Apply(); err != nil {
		return nil, err
	}

	if err := checkEnums(parsed); err != nil {
		return nil, err
	}
	// Without the argument, kong's own Context.Validate would fit, and be linked.
	for name, part := range hooks[interface{ Validate(*kong.Context) error }](parsed) {
		if err := part.Validate(parsed); err != nil {
			if name != "" {
				err = fmt.Errorf("%s: %w", name, err)
			}
			return nil, err
		}
	}
	if err := cmp.Or(checkRequired(parsed), checkRivals(parsed)); err != nil {
		return nil, err
	}
	for _, part := range hooks[interface{ AfterApply(*kong.Context) error }](parsed) {
		if err := part.AfterApply(parsed); err != nil {
			return nil, err
		}
	}
	return parsed, nil
}

func run(parsed *kong.Context, program *Program) error {
	return reflect.Indirect(commandOf(parsed).Target).Addr().Interface().(interface{ Run(*Program) error }).Run(program)
}

func commandOf(parsed *kong.Context) *kong.Node { return cmp.Or(parsed.Selected(), parsed.Model.Node) }

// answerFlags exits if it is asked for the help or the version.
func answerFlags(parsed *kong.Context) error {
	for _, step := range parsed.Path {
		switch {
		case step.Flag == nil:
		case step.Flag == parsed.Model.HelpFlag:
			if err := parsed.PrintUsage(false); err != nil {
				return err
			}
			parsed.Exit(0)
		case step.Flag.Target.Type() == reflect.TypeFor[kong.VersionFlag]():
			fmt.Fprintln(parsed.Stdout, parsed.Model.Vars()["version"])
			parsed.Exit(0)
		}
	}
	return nil
}

// hooks gives whatever is a T in the program, and in the command, flags and arguments that were given, with its name for errors.
func hooks[T any](parsed *kong.Context) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for _, step := range parsed.Path {
			var name string
			var target reflect.Value
			switch {
			case step.Flag != nil:
				name, target = step.Flag.ShortSummary(), step.Flag.Target
			case step.Positional != nil:
				name, target = step.Positional.ShortSummary(), step.Positional.Target
			default:
				name, target = step.Node().Path(), step.Node().Target
			}
			for _, part := range partsOf[T](target) {
				if !yield(name, part) {
					return
				}
			}
		}
	}
}

// partsOf gives a value and the structs that it embeds, those that are a T.
func partsOf[T any](whole reflect.Value) (parts []T) {
	if whole = reflect.Indirect(whole); whole.CanAddr() && whole.CanInterface() {
		if part, ok := whole.Addr().Interface().(T); ok {
			parts = append(parts, part)
		}
	}
	if whole.Kind() != reflect.Struct {
		return parts
	}
	for field, value := range whole.Fields() {
		if _, embedded := field.Tag.Lookup("embed"); embedded || field.Anonymous {
			parts = append(parts, partsOf[T](value)...)
		}
	}
	return parts
}

func checkEnums(parsed *kong.Context) error {
	values := slices.Clone(commandOf(parsed).Positional)
	for _, flag := range parsed.Flags() {
		values = append(values, flag.Value)
	}
	for _, value := range values {
		if value.Enum == "" {
			continue
		}
		if choices, got := value.EnumSlice(), fmt.Sprint(value.Target); !slices.Contains(choices, got) {
			return fmt.Errorf("%s must be one of %s but got %q", value.ShortSummary(), strings.Join(quoted(choices), ","), got)
		}
	}
	return nil
}

func checkRequired(parsed *kong.Context) error {
	var flags, arguments, commands []string
	for _, flag := range parsed.Flags() {
		var either []string
		met := !flag.Required
		for _, rival := range rivalsOf(parsed, flag) {
			either, met = append(either, rival.Summary()), met || rival.Set
		}
		if missing := strings.Join(either, " or "); !met && !slices.Contains(flags, missing) {
			flags = append(flags, missing)
		}
	}
	for _, argument := range commandOf(parsed).Positional {
		if argument.Required && !argument.Set {
			arguments = append(arguments, argument.Summary())
		}
	}
	for _, command := range commandOf(parsed).Children {
		commands = append(commands, command.Name)
	}
	switch {
	case flags != nil:
		return fmt.Errorf("missing flags: %s", strings.Join(flags, ", "))
	case arguments != nil:
		return fmt.Errorf("expected %q", strings.Join(arguments, " "))
	case commands != nil:
		return fmt.Errorf("expected one of %s", strings.Join(quoted(commands), ", "))
	}
	return nil
}

// rivalsOf is a flag with those that its xor tag excludes, in the grammar's order.
func rivalsOf(parsed *kong.Context, flag *kong.Flag) []*kong.Flag {
	return slices.DeleteFunc(slices.Clone(parsed.Flags()), func(other *kong.Flag) bool {
		return other != flag && !slices.ContainsFunc(other.Xor, func(group string) bool { return slices.Contains(flag.Xor, group) })
	})
}

func checkRivals(parsed *kong.Context) error {
	for _, flag := range parsed.Flags() {
		for _, rival := range rivalsOf(parsed, flag) {
			if flag.Set && rival.Set && rival != flag {
				return fmt.Errorf("--%s and --%s can't be used together", flag.Name, rival.Name)
			}
		}
	}
	return nil
}

func quoted(words []string) (all []string) {
	for _, word := range words {
		all = append(all, strconv.Quote(word))
	}
	return all
}
