// Package document takes the text of a file that is one document: plain text, Markdown or HTML.
package document

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table/textio"
)

var (
	textExtensions = []string{".txt", ".text", ".md", ".markdown", ".mdx", ".rst"}
	htmlExtensions = []string{".html", ".htm", ".xhtml"}
)

// HasName reports whether a file is named as a document.
func HasName(name string) bool {
	return isHTML(name) || slices.Contains(textExtensions, strings.ToLower(path.Ext(name)))
}

func isHTML(name string) bool {
	return slices.Contains(htmlExtensions, strings.ToLower(path.Ext(name)))
}

// Text reads a file in the encoding of its byte-order mark, else in the one named, else in UTF-8.
func Text(name string, content []byte, encoding string) (string, error) {
	encoding = cmp.Or(encoding, "UTF-8")
	text, err := textio.Decode(content, encoding)
	switch {
	case errors.Is(err, textio.ErrNotText):
		return "", option.Errorf("it is not %s text: save it as that, or name its encoding with %s", encoding, option.Key("encoding"))
	case err == nil && isHTML(name):
		return pageText(text)
	}
	return text, err
}
