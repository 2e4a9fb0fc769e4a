package bucket

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"

	"github.com/stoker/stoker/internal/data/bucket/transfer"
)

// causeError matches a sentinel but has its own words.
type causeError struct {
	cause error
	text  string
}

func (e causeError) Error() string { return e.text }
func (e causeError) Unwrap() error { return e.cause }

// invalidf is the error of a location that no request could reach.
func invalidf(format string, args ...any) error {
	return causeError{fs.ErrInvalid, fmt.Sprintf(format, args...)}
}

var (
	errNoObject     = causeError{fs.ErrNotExist, "no such object"}
	errIsFolder     = errors.New("it is a folder, not a file")
	errFinished     = errors.New("the file is already committed or aborted")
	errRangeIgnored = errors.New("the server, or a proxy before it, ignores a request's Range header")
)

// answer is a server's refusal. Its status is 0 if the server never answered.
type answer struct {
	status        int
	message       string
	noBucket      bool
	noCredentials bool
	temporary     bool // beyond what the status says
}

type advice struct {
	credentials, permission, endpoint string
	// unpaid is the status by which a requester-pays bucket refuses, and payer what follows it in payerVariable.
	unpaid int
	payer  string
}

// explain turns a client library's error into its cause and cure, marked if worth another try.
func (c *cloud) explain(err error) error {
	if err == nil {
		return nil
	}
	answer, advice := c.answer(err), c.advice()
	unpaid := ""
	if answer.status == advice.unpaid && !c.pays {
		unpaid = fmt.Sprintf("; if the bucket is requester-pays, accept its charges with %s=%s%s", payerVariable, c.root, advice.payer)
	}
	switch status := answer.status; {
	case answer.noCredentials || status == http.StatusUnauthorized:
		return c.badCredentials(answer.message)
	case answer.noBucket:
		return invalidf("there is no bucket %s; check its name, or create it", c.root)
	case answer.temporary || transfer.TemporaryStatus(status):
		return transfer.Temporary(fmt.Errorf("the server answered %d (%s); try again later", status, answer.message))
	case status == http.StatusForbidden:
		return causeError{fs.ErrPermission, fmt.Sprintf("permission denied (%s); %s, or use other credentials: %s%s",
			answer.message, advice.permission, advice.credentials, unpaid)}
	case status == http.StatusNotFound:
		return errNoObject
	case status == http.StatusPreconditionFailed:
		return fs.ErrExist
	case status == http.StatusRequestedRangeNotSatisfiable:
		return ErrChanged
	case status >= http.StatusMultipleChoices:
		return fmt.Errorf("the server answered %d (%s)%s", status, answer.message, unpaid)
	case transfer.Broken(err):
		// Not wrapped, so that a dropped connection's io.EOF never passes for the end of a file.
		return transfer.Temporary(errors.New("no answer from the server (" + innermost(err) + "); check the network and " + advice.endpoint))
	}
	return err
}

func (c *cloud) badCredentials(reason string) error {
	return fmt.Errorf("no usable credentials for %s (%s); %s", c.root, reason, c.advice().credentials)
}

// innermost is the network's own message, without the layers that the client libraries add.
func innermost(err error) string {
	if network, ok := errors.AsType[net.Error](err); ok {
		return network.Error()
	}
	return err.Error()
}

func at(op, location string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: location, Err: err}
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
