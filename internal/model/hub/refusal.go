package hub

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/data/bucket/transfer"
)

var (
	errUnreachable = errors.New("cannot reach the hub")
	errRateLimited = errors.New("the hub limits the rate of requests")
	errNoRevision  = errors.New("no such revision")

	// ErrNotServed is the hub's answer that it lacks a model or withholds it.
	ErrNotServed = errors.New("the hub has no")
)

// spentLimit matches a RateLimit header, such as "api";r=0;t=55, that has no request left for t seconds.
var spentLimit = regexp.MustCompile(`"\w+"\s*;\s*r\s*=\s*0+\s*;\s*t\s*=\s*(\d+)`)

// askedWait is how long a reply says to wait, or 0. As in huggingface_hub, RateLimit counts only where it is the
// reason for a 429, since every reply has it, and a second is added for rounding.
func askedWait(reply *http.Response) time.Duration {
	wait := reply.Header.Get("Retry-After")
	if spent := spentLimit.FindStringSubmatch(reply.Header.Get("RateLimit")); spent != nil && reply.StatusCode == http.StatusTooManyRequests {
		wait = spent[1]
	}
	if seconds, err := strconv.ParseUint(wait, 10, 32); err == nil {
		return time.Duration(seconds+1) * time.Second
	}
	if until, err := http.ParseTime(wait); err == nil {
		return max(time.Until(until), 0) + time.Second
	}
	return 0
}

func (a *api) unreachable(reason string) error {
	return transfer.Temporary(fmt.Errorf("%w at %s (%s)", errUnreachable, a.endpoint.Redacted(), reason))
}

func (a *api) refusal(reply *http.Response, ofFile bool) error {
	status, code := reply.StatusCode, reply.Header.Get("X-Error-Code")
	said := reply.Status
	if message := reply.Header.Get("X-Error-Message"); message != "" {
		said += ": " + message
	}
	switch wait := askedWait(reply); {
	case status == http.StatusTooManyRequests:
		a.logger.Warn(errRateLimited.Error(), zap.String("model", a.id), zap.Stringer("wait", wait))
		return transfer.Later(wait, fmt.Errorf("%w (%s); a token in HF_TOKEN has a higher limit than none, "+
			"and workers that share a cache, or load the model from a bucket, ask less", errRateLimited, said))
	case transfer.TemporaryStatus(status) && wait > 0:
		a.logger.Warn("the hub asks to try again later", zap.String("model", a.id), zap.Stringer("wait", wait))
		return transfer.Later(wait, a.unreachable(said))
	case transfer.TemporaryStatus(status):
		return a.unreachable(said)
	case ofFile && code == "" && !a.atEndpoint(reply.Request.URL):
		// Another try gets a fresh signed link.
		return transfer.Temporary(fmt.Errorf("the hub has the file, but its download host %s refused it (%s); "+
			"check that your proxy or firewall allows that host", reply.Request.URL.Host, said))
	case ofFile && code == "" && status == http.StatusForbidden:
		return fmt.Errorf("the hub lists the file, but refused to send it (%s); check any proxy or mirror on the way, and %s", said, a.tokenAdvice())
	case code == "GatedRepo":
		return a.gated()
	case code == "RevisionNotFound":
		return fmt.Errorf("%w: %s has no branch, tag or commit %q; they are listed at %s", errNoRevision, a.id, a.revision, a.page())
	case code == "EntryNotFound", code == "DisabledRepo":
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound:
		what := "model " + a.id
		if code == "" && a.revision != defaultRevision { // mirrors do not say which is missing
			what += fmt.Sprintf(" with the revision %q", a.revision)
		}
		return fmt.Errorf("%w %s, or it is private (%s); check the spelling, and for a private model %s", ErrNotServed, what, said, a.tokenAdvice())
	}
	return fmt.Errorf("the hub refused a request for %s (%s); see %s", a.id, said, a.page())
}

func (a *api) gated() error {
	return fmt.Errorf("the model %s is gated; accept its terms at %s, and %s", a.id, a.page(), a.tokenAdvice())
}

func (a *api) tokenAdvice() string {
	if a.token == "" {
		return "set HF_TOKEN to an access token or run `hf auth login`"
	}
	if a.tokenRefused.Load() {
		return "renew your token (HF_TOKEN, or the one saved by `hf auth login`), which the hub refused and may have expired"
	}
	return "make sure that your token (HF_TOKEN, or the one saved by `hf auth login`) is valid and may read it"
}

func (a *api) page() string { return a.endpoint.Redacted() + "/" + a.id }
