package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/data/bucket/transfer"
)

const (
	apiTimeout  = 20 * time.Second
	maxAPIReply = 64 << 20
)

var (
	downloadRetries = transfer.Patient
	// apiRetries is brief, so that someone with no network hears of it soon.
	apiRetries = transfer.Policy{Attempts: 4, Pause: 200 * time.Millisecond, Patience: transfer.Patient.Patience}

	// transport's connections are closed after each piece of work, since a service loads its model once.
	transport = http.DefaultTransport.(*http.Transport).Clone()

	nextPage = regexp.MustCompile(`<([^>]+)>;\s*rel="next"`)
)

// api asks the hub about one model.
type api struct {
	settings
	id, revision string
	logger       *zap.Logger

	tokenRefused atomic.Bool // later requests go without it
	warnOfToken  sync.Once
}

// RoundTrip adds the token to the requests that go to the endpoint itself, so no redirect or link
// carries it elsewhere. net/http alone would pass it on to a subdomain or another port.
func (a *api) RoundTrip(request *http.Request) (*http.Response, error) {
	if a.token != "" && !a.tokenRefused.Load() && a.atEndpoint(request.URL) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	return transport.RoundTrip(request)
}

func (a *api) atEndpoint(address *url.URL) bool {
	return address.Scheme == a.endpoint.Scheme && address.Host == a.endpoint.Host
}

// get returns a successful reply, or an error that says what to do.
func (a *api) get(ctx context.Context, address string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	request.Header.Set("User-Agent", "stoker")
	reply, err := (&http.Client{Transport: a}).Do(request)
	if err != nil {
		return nil, a.unreachable(errors.Unwrap(err).Error()) // without the URL, which may be signed
	}
	if reply.StatusCode == http.StatusOK || reply.StatusCode == http.StatusPartialContent {
		if a.tokenRefused.Load() {
			a.warnOfToken.Do(func() { a.logger.Warn("going on without a token: " + a.tokenAdvice()) })
		}
		return reply, nil
	}
	defer reply.Body.Close()
	// The hub refuses an expired token even for a model that needs none.
	if reply.StatusCode == http.StatusUnauthorized && reply.Request.Header.Get("Authorization") == "Bearer "+a.token && a.token != "" {
		a.tokenRefused.Store(true)
		return a.get(ctx, address, header)
	}
	return nil, a.refusal(reply, strings.HasPrefix(address, a.filesAddress()))
}

func (a *api) filesAddress() string { return fmt.Sprintf("%s/%s/resolve/", a.endpoint, a.id) }

// getJSON decodes a reply into value, and returns the address of its next page, if any.
func (a *api) getJSON(ctx context.Context, policy transfer.Policy, address string, value any) (next string, err error) {
	err = policy.Do(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		reply, err := a.get(ctx, address, http.Header{})
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if err := json.NewDecoder(io.LimitReader(reply.Body, maxAPIReply)).Decode(value); err != nil {
			return a.unreachable("its reply is not the hub's JSON: " + err.Error())
		}
		if link := nextPage.FindStringSubmatch(reply.Header.Get("Link")); link != nil {
			resolved, err := reply.Request.URL.Parse(link[1])
			if err != nil {
				return err
			}
			next = resolved.String()
		}
		return nil
	})
	return next, err
}

// resolve gives the commit that the revision names now.
func (a *api) resolve(ctx context.Context, policy transfer.Policy) (string, error) {
	var model struct{ SHA string }
	address := fmt.Sprintf("%s/api/models/%s/revision/%s?expand=sha", a.endpoint, a.id, url.PathEscape(a.revision))
	if _, err := a.getJSON(ctx, policy, address, &model); err != nil {
		return "", err
	}
	if !sha1Hex.MatchString(model.SHA) {
		return "", fmt.Errorf("the hub gives %q as the commit of %s; check HF_ENDPOINT", model.SHA, a.id)
	}
	return model.SHA, nil
}

func (a *api) list(ctx context.Context, commit string) (*tree, error) {
	t := &tree{Format: treeFormat, Files: map[string]treeEntry{}}
	address := fmt.Sprintf("%s/api/models/%s/tree/%s?recursive=true&expand=false", a.endpoint, a.id, commit)
	for address != "" {
		var page []struct {
			Type, Path, OID, XetHash string
			Size                     int64
			LFS                      struct {
				OID  string
				Size int64
			}
		}
		var err error
		if address, err = a.getJSON(ctx, apiRetries, address, &page); errors.Is(err, ErrNotServed) {
			return nil, fmt.Errorf("%w file list for %s at %s, the commit that it names; a mirror (HF_ENDPOINT) may be out of step, "+
				"so try later, or give another @commit or a folder", ErrNotServed, a.id, commit)
		} else if err != nil {
			return nil, err
		}
		for _, e := range page {
			// A gated model is listed for anyone, but with its checksums masked.
			if strings.HasPrefix(e.LFS.OID, "*") || strings.HasPrefix(e.XetHash, "*") {
				return nil, a.gated()
			}
			if e.Type == "file" {
				t.Files[e.Path] = treeEntry{Size: e.Size, BlobID: e.OID, LFSSHA256: e.LFS.OID, LFSSize: e.LFS.Size, XetHash: e.XetHash}
			}
		}
	}
	return t, t.check()
}

// download reads a file from offset to its end.
func (a *api) download(ctx context.Context, commit, name string, offset, size int64) io.ReadCloser {
	address := a.filesAddress() + commit + "/" + (&url.URL{Path: name}).EscapedPath()
	return downloadRetries.Download(ctx, offset, size, func(ctx context.Context, offset int64) (io.ReadCloser, error) {
		header := http.Header{"Accept-Encoding": {"identity"}}
		if offset > 0 {
			header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
		}
		reply, err := a.get(ctx, address, header)
		if err != nil {
			return nil, err
		}
		if reply.StatusCode == http.StatusOK { // a server may ignore the range
			if _, err := io.CopyN(io.Discard, reply.Body, offset); err != nil {
				_ = reply.Body.Close()
				return nil, a.unreachable(err.Error())
			}
		}
		return reply.Body, nil
	})
}
