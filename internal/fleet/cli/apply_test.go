package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/stoker/stoker/internal/fleet/gateway"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/internal/testenv"
)

type grammar struct {
	Common
	Submit struct {
		producer.Flags
		Streams
	} `cmd:""`
	Work struct {
		ModelName
		ModelChoices
		Service
	} `cmd:""`
	Up struct {
		Service
		Gateway gateway.Flags `embed:""`
	} `cmd:""`
	Paint struct {
		Colour string `arg:"" enum:"red,blue"`
		Coats  even
	} `cmd:""`
	Load struct {
		Clients int `xor:"load" required:""`
		Rate    int `xor:"load" required:""`
	} `cmd:""`
}

func (g *grammar) Validate(*kong.Context) error {
	if g.LogLevel == "error" {
		return errors.New("too quiet")
	}
	return nil
}

type even int

func (e even) Validate(*kong.Context) error {
	if e%2 != 0 {
		return errors.New("it is odd")
	}
	return nil
}

// outcome is what a parser prints, and then its error or what it has filled in.
func outcome(parse func(*kong.Kong, []string) (*kong.Context, error), line string) (said string, filled *grammar) {
	var printed bytes.Buffer
	filled = new(grammar)
	parser := newParser("stoker", "Does things.", filled)
	parser.Stdout, parser.Exit = &printed, func(status int) { panic(status) }
	defer func() {
		if status := recover(); status != nil {
			said, filled = fmt.Sprint(&printed, "exit ", status), nil
		}
	}()
	if _, err := parse(parser, strings.Fields(line)); err != nil {
		return err.Error(), nil
	}
	return "", filled
}

func TestACommandLineMeansWhatItDoesToKong(t *testing.T) {
	for _, c := range []struct{ variable, line string }{
		{"", "--log-level=info"}, {"", "--help"}, {"", "--version"}, {"", "submit -h"}, {"", "submit --version --help"}, {"", "sumbit"},
		{"", "submit"}, {"", "submit a.csv"}, {"", "submit -o b.csv"}, {"", "submit a.csv -o"},
		{"", "submit a.csv b.csv -o c.csv --schema s.json --top-k 3 --log-level debug"},
		{"", "submit a.csv -o b.csv --top-k 0"}, {"", "submit a.csv -o b.csv --log-level loud"}, {"", "submit --replicas 9"},
		{"", "work -m m"}, {"", "work -m m --task paint"}, {"", "work -m m --pprof"}, {"", "up --max-rows 0"},
		{"", "work --replicas 9"}, {"", "paint red --coats 2"}, {"", "paint red --coats 3"}, {"", "paint green"}, {"", "paint red --log-level error"},
		{"", "load"}, {"", "load --rate 1"}, {"", "load --clients 1"}, {"", "load --rate 1 --clients 1"},
		{"STOKER_OUTPUT=b.csv", "submit a.csv"}, {"STOKER_TASK=paint", "work -m m"}, {"STOKER_TASK=paint", "submit a.csv -o b.csv"},
		{"STOKER_REPLICAS=many", "work -m m"}, {"STOKER_REPLICAS=many", "work --help"},
	} {
		t.Run(c.variable+" "+c.line, func(t *testing.T) {
			if name, value, ok := strings.Cut(c.variable, "="); ok {
				t.Setenv(name, value)
			}
			said, filled := outcome(apply, c.line)
			if wantSaid, wantFilled := outcome((*kong.Kong).Parse, c.line); said != wantSaid || !reflect.DeepEqual(filled, wantFilled) {
				t.Errorf("got %q and %+v, want %q and %+v", said, filled, wantSaid, wantFilled)
			}
		})
	}
}

// Some hooks can be found only by name, which would cost what apply saves. So this reads the source.
func TestNoGrammarNeedsWhatApplyLeavesOut(t *testing.T) {
	hookOrTag := regexp.MustCompile(`(?m)^func \(.*?\) (Validate\(\)|(Before(Reset|Resolve|Apply)|After(Apply|Run))\().*|[ \x60]and:"`)
	called := regexp.MustCompile(`AfterApply\((\w+ )?\*kong\.Context\) error`)
	tree, seen := os.DirFS(testenv.Root()), 0
	for _, folder := range []string{"bench", "cmd", "integration", "internal", "messages"} {
		err := fs.WalkDir(tree, folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(tree, path)
			for _, found := range hookOrTag.FindAll(source, -1) {
				if seen++; !called.Match(found) {
					t.Errorf("%s: apply would ignore %s; use Validate or AfterApply with a *kong.Context, or teach it", path, found)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if seen == 0 {
		t.Error("not even the producer's hook was found")
	}
}
