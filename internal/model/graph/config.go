package graph

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/stoker/stoker/internal/model/pyjson"
)

// failure carries an error out of the code that describes a model, which then reads as plainly as the model's
// definition. It never leaves the package.
type failure struct{ error }

func fail(kind error, format string, args ...any) {
	panic(failure{fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))})
}

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// catch, deferred, turns a failure back into an error.
func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = cause.error
	default:
		panic(cause)
	}
}

// config is a config.json, or an object inside one.
type config map[string]json.RawMessage

func parseConfig(data []byte) (config, error) {
	var c config
	if err := json.Unmarshal(pyjson.Standard(data), &c); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	return c, nil
}

func (c config) has(key string) bool {
	return c[key] != nil && string(c[key]) != "null"
}

// setting reads the first of keys that is set. The fallback is the default in transformers.
func setting[T any](c config, fallback T, keys ...string) T {
	for _, key := range keys {
		if c.has(key) {
			var v T
			if err := json.Unmarshal(c[key], &v); err != nil {
				c.refuse(key)
			}
			return v
		}
	}
	return fallback
}

// size reads a setting that counts something.
func (c config) size(fallback int, keys ...string) int {
	const limit = 1 << 24
	n := setting(c, fallback, keys...)
	if n < 1 || n > limit {
		fail(ErrUnsupported, "config.json sets %s to %d", keys[0], n)
	}
	return n
}

// only refuses a setting that has any value but those allowed. Numbers are float64.
func (c config) only(key string, allowed ...any) {
	if !c.has(key) {
		return
	}
	got := setting[any](c, nil, key)
	for _, want := range allowed {
		if reflect.DeepEqual(got, want) {
			return
		}
	}
	c.refuse(key)
}

func (c config) refuse(key string) {
	compact, _ := json.Marshal(c[key])
	fail(ErrUnsupported, "config.json sets %s to %.200s, which stoker does not follow", key, compact)
}

// words reads a list, which older configs write as one string with bars.
func (c config) words(key string) []string {
	if joined, ok := setting[any](c, nil, key).(string); ok {
		return strings.Fields(strings.ReplaceAll(strings.ToLower(joined), "|", " "))
	}
	return setting[[]string](c, nil, key)
}

// nullable reads a setting that null turns off, and that has a default when it is left out.
func nullable[T any](c config, fallback T, key string) (off T) {
	if c[key] != nil && !c.has(key) {
		return off
	}
	return setting(c, fallback, key)
}
