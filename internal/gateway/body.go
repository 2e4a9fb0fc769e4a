package gateway

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/stoker/stoker/internal/userjson"
	"github.com/stoker/stoker/messages"
)

func (c *call) readBody() *problem {
	var err error
	var overLimit *http.MaxBytesError
	if c.ContentLength <= c.MaxBody {
		c.body, err = io.ReadAll(http.MaxBytesReader(c.w, c.Body, c.MaxBody))
	}
	switch {
	case c.ContentLength > c.MaxBody, errors.As(err, &overLimit):
		return tooLarge.because("the body has more than %d bytes: send less at once, or raise the gateway's --max-body", c.MaxBody)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return slowBody.because("the body did not arrive within %s (--request-timeout)", c.RequestTimeout)
	case err != nil:
		return malformed.because("cannot read the body: %v", err)
	}
	return nil
}

// decode ignores the keys that into lacks, as Text Embeddings Inference does.
func (c *call) decode(into any) *problem {
	switch err := userjson.Read(c.body, into, false); {
	case errors.Is(err, userjson.ErrSyntax):
		return malformed.because("cannot read the body: %v", err)
	case err != nil:
		return invalid.because("cannot read the body: %v", err)
	}
	return nil
}

// format is the body's. For a request that was refused unread, it is the one that was declared.
func (c *call) format() messages.Format {
	if len(c.body) == 0 && strings.Contains(c.Header.Get("Content-Type"), "msgpack") {
		return messages.Msgpack
	}
	return messages.FormatOf(c.body)
}
