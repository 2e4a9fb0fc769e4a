package main

import (
	"reflect"
	"testing"

	"github.com/stoker/stoker/internal/fleet/cli"
)

// Only the benchmarks run these, and CI runs no benchmark.
func TestEveryCommandCanBeRun(t *testing.T) {
	for field := range reflect.TypeFor[commands]().Fields() {
		if !field.Anonymous && !reflect.PointerTo(field.Type).Implements(reflect.TypeFor[interface{ Run(*cli.Program) error }]()) {
			t.Errorf("%s has no Run that cli.Main can call", field.Name)
		}
	}
}
