package textio

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// ErrNotText is returned by [Decode] for bytes that do not fit their encoding.
var ErrNotText = errors.New("it is not text")

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Decode is [Open] for a small file, whose text is the same however an editor ends its lines.
func Decode(content []byte, encodingName string) (string, error) {
	decoder, err := Decoder(encodingName)
	if err != nil {
		return "", err
	}
	if content, _, err = transform.Bytes(decoder, content); err != nil || !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
		return "", ErrNotText
	}
	return newlines.Replace(string(content)), nil
}
