package upstream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/fleet/backoff"
)

// KeyVariable holds the server's key. It has no flag, which any user of the machine could read.
const KeyVariable = "STOKER_UPSTREAM_KEY"

// Any other error of the server's is a fault, which may or may not be the row's doing.
var (
	errRefused = errors.New("the upstream server refuses the row")
	errAway    = errors.New("it cannot be reached")
)

type busyError struct {
	error
	retryAfter time.Duration
}

// A setupError is for the operator to mend, and no row can pass until then.
type setupError struct{ error }

func (setupError) Is(target error) bool { return target == device.ErrBroken }

// A server is safe for concurrent use. None of its errors has the key.
type server struct {
	Config
	base   string
	client *http.Client
	// heard is when it last answered a row, in Unix nanoseconds.
	heard atomic.Int64
	// checking guards wellSince, which is when the last check that passed began.
	checking  chan struct{}
	wellSince time.Time
}

func newServer(config Config) (*server, error) {
	config.Key = strings.TrimSpace(config.Key) // one that was saved in a file ends in a newline
	address, err := url.Parse(config.URL)
	switch {
	case err != nil, address.Host == "", address.Scheme != "http" && address.Scheme != "https":
		return nil, errors.New("--upstream must be a URL such as http://localhost:8000/v1")
	case address.User != nil || address.RawQuery != "" || address.Fragment != "":
		return nil, errors.New("--upstream may have no password or query, since it is logged: put the key in " + KeyVariable)
	case strings.ContainsFunc(config.Key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, errors.New(KeyVariable + " has a space, or a character that no header can carry")
	}
	address.Path = cmp.Or(strings.TrimRight(address.Path, "/"), "/v1")
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = config.Concurrency, config.Concurrency
	// A server closes an idle connection after 5 seconds, which would fail a row that was just being sent.
	transport.IdleConnTimeout = 2 * time.Second
	return &server{Config: config, base: address.String(), checking: make(chan struct{}, 1), client: &http.Client{
		Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// quote makes something that the server said fit for a message.
func (s *server) quote(said any) string {
	text := fmt.Sprint(said)
	if s.Key != "" {
		text = strings.ReplaceAll(text, s.Key, "[the key]")
	}
	return fmt.Sprintf("%.500s", strings.ToValidUTF8(strings.TrimSpace(text), "?"))
}

const maxResponseBytes = 64 << 20

// exchange posts a body, or without one gets, and has read take a response that succeeded. A row may wait in the server's
// own queue for any time, so it gives up only when no row at all is answered.
func (s *server) exchange(ctx context.Context, path string, body []byte, read func(io.Reader) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for wait := s.Patience; wait > 0; wait = s.Patience - time.Since(time.Unix(0, s.heard.Load())) {
			if backoff.Sleep(ctx, wait) != nil {
				return
			}
		}
		stop(fmt.Errorf("it answered nothing for %s (--slice-timeout)", s.Patience))
	}()
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, s.base+path, bytes.NewReader(body))
	if err != nil {
		return setupError{err}
	}
	if request.Header.Set("Content-Type", "application/json"); s.Key != "" {
		request.Header.Set("Authorization", "Bearer "+s.Key)
	}
	response, err := s.client.Do(request)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return s.refusal(response)
		}
		err = read(io.LimitReader(response.Body, maxResponseBytes))
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return fmt.Errorf("%w: %s", errAway, s.quote(failure))
	} else if err != nil {
		return errors.New(s.quote(cmp.Or(context.Cause(ctx), err)))
	}
	return nil
}

func (s *server) refusal(response *http.Response) error {
	data, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)) // the status is enough
	var body struct {
		Error struct{ Message string }
		// Message is where SGLang has it.
		Message string
	}
	_ = json.Unmarshal(data, &body) // a proxy's is not JSON
	err := fmt.Errorf("status %d: %s", response.StatusCode, s.quote(cmp.Or(body.Error.Message, body.Message, string(data))))
	switch status := response.StatusCode; {
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable:
		const longestWait = 600
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")) // most give none
		return busyError{err, time.Duration(min(seconds, longestWait)) * time.Second}
	case status == http.StatusBadRequest, status == http.StatusRequestEntityTooLarge, status == http.StatusUnprocessableEntity:
		return fmt.Errorf("%w, with %w", errRefused, err)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		// What it says may have a part of the key.
		return setupError{fmt.Errorf("%s answers with status %d: put its key in %s", s.base, status, KeyVariable)}
	case status < http.StatusInternalServerError && status != http.StatusRequestTimeout:
		return setupError{fmt.Errorf("%s answers with %w: check --upstream and --model", s.base, err)}
	}
	return err
}

// awaitWell returns once a check has passed that began after the call. Rows that fail together share one.
func (s *server) awaitWell(ctx context.Context) error {
	called := time.Now()
	select {
	case s.checking <- struct{}{}:
		defer func() { <-s.checking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var warned time.Time
	for pause := time.Duration(0); !s.wellSince.After(called); {
		began, err := time.Now(), s.check(ctx)
		if err == nil {
			s.wellSince = began
			break
		} else if ctx.Err() != nil || errors.Is(err, device.ErrBroken) {
			return cmp.Or(ctx.Err(), err)
		}
		if time.Since(warned) > time.Minute {
			s.Logger.Warn("waiting for the upstream server", zap.String("url", s.base), zap.Error(err))
			warned = time.Now()
		}
		busy, _ := errors.AsType[busyError](err)
		pause = longer(pause)
		if backoff.Sleep(ctx, max(pause, busy.retryAfter)) != nil {
			return ctx.Err()
		}
	}
	if !warned.IsZero() {
		s.Logger.Info("the upstream server is answering", zap.String("url", s.base))
	}
	return nil
}

// check looks at the list of models each time, since llama.cpp answers for any name with whichever it was started with.
func (s *server) check(ctx context.Context) error {
	var list struct{ Data []struct{ ID string } }
	if err := s.exchange(ctx, "/models", nil, func(r io.Reader) error { return json.NewDecoder(r).Decode(&list) }); err != nil {
		return err
	}
	var ids []string
	for _, model := range list.Data {
		ids = append(ids, model.ID)
	}
	if !slices.Contains(ids, s.Model) {
		return setupError{fmt.Errorf("%s does not serve %q: give --model as one of [%s]", s.base, s.Model, s.quote(strings.Join(ids, ", ")))}
	}
	options, row, _ := Preparer{}.Probe()                     // it is a constant
	q, _ := newQuestion(s.Model, &row, &options)              // likewise
	if _, err := s.ask(ctx, q); !errors.Is(err, errRefused) { // as a model with no chat template does
		return err
	}
	return nil
}
