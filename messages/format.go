package messages

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Format is an encoding of requests, replies and jobs. Both have the same keys.
type Format int

// The formats.
const (
	JSON Format = iota
	Msgpack
)

// FormatOf tells the formats apart by the first byte: no JSON text starts as a msgpack map does.
func FormatOf(data []byte) Format {
	if len(data) > 0 && (msgpcode.IsFixedMap(data[0]) || data[0] == msgpcode.Map16 || data[0] == msgpcode.Map32) {
		return Msgpack
	}
	return JSON
}

func (f Format) marshal(value any) ([]byte, error) {
	if f == JSON {
		return json.Marshal(value)
	}
	var buf bytes.Buffer
	enc := msgpack.NewEncoder(&buf)
	enc.SetCustomStructTag("json")
	enc.UseCompactInts(true)
	enc.SetSortMapKeys(true)
	err := enc.Encode(value)
	return buf.Bytes(), err
}

// unmarshal reads untrusted bytes in either format. When strict, a key that value lacks is an error.
func unmarshal(data []byte, value any, strict bool) error {
	if FormatOf(data) == JSON {
		return ReadJSON(data, value, strict)
	}
	if err := checkStructure(data); err != nil {
		return err
	}
	dec := msgpack.NewDecoder(bytes.NewReader(data))
	dec.SetCustomStructTag("json")
	dec.DisallowUnknownFields(strict)
	return dec.Decode(value)
}

// ReadJSON reads one JSON object, with errors that are worded for the person who wrote it. When
// strict, a key that value lacks is an error.
func ReadJSON(data []byte, value any, strict bool) error {
	if !utf8.Valid(data) {
		return errors.New("it is not UTF-8")
	}
	dec := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	if strict {
		dec.DisallowUnknownFields()
	}
	var wrongType *json.UnmarshalTypeError
	var syntax *json.SyntaxError
	var notBase64 base64.CorruptInputError
	switch err := dec.Decode(value); {
	case errors.As(err, &notBase64):
		return fmt.Errorf("an image is not base64 (at byte %d): send the file's bytes in the standard alphabet, padded, with no data: prefix", int64(notBase64))
	case errors.As(err, &wrongType):
		subject := "it"
		if wrongType.Field != "" {
			subject = fmt.Sprintf("%q", wrongType.Field[strings.LastIndex(wrongType.Field, ".")+1:])
		}
		return fmt.Errorf("%s has a JSON %s where %s belongs", subject, wrongType.Value, kindInWords(wrongType.Type))
	case errors.As(err, &syntax), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w: %w", ErrNotJSON, err)
	case err != nil:
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: more follows its end", ErrNotJSON)
	}
	return nil
}

// ErrNotJSON is returned by [ReadJSON] for a fault of syntax.
var ErrNotJSON = errors.New("it is not valid JSON")

func kindInWords(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return "a string of base64"
		}
		return "a list"
	case reflect.Struct, reflect.Map:
		return "an object"
	}
	return "a whole number"
}

// newerVersion looks only at the version, since a later format may have other keys.
func newerVersion(data []byte) error {
	var head struct {
		Version int `json:"version"`
	}
	if unmarshal(data, &head, false) == nil && head.Version > Version {
		return fmt.Errorf("%w (format %d)", ErrNewerVersion, head.Version)
	}
	return nil
}
