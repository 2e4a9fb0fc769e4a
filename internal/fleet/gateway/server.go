package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/stoker/stoker/internal/fleet/service"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// Flags say where the gateway listens, and what it refuses.
type Flags struct {
	HTTP           string        `name:"http" group:"Gateway" placeholder:"ADDR" help:"Serve the HTTP API: a bare port such as 8080 is on loopback, and :8080 on every interface."`
	APIKey         string        `name:"api-key" group:"Gateway" placeholder:"KEY" help:"Require this bearer token on every route but the probes: /health, /ping and GET /."`
	MaxBody        int64         `group:"Gateway" default:"10000000" placeholder:"BYTES" help:"The largest body (default: 10000000)."`
	MaxRows        int           `group:"Gateway" default:"2048" placeholder:"N" help:"The most rows in a request (default and most: 2048)."`
	MaxRequests    int           `group:"Gateway" default:"512" placeholder:"N" help:"Answer 429 while this many requests are in flight (default: 512)."`
	RequestTimeout time.Duration `group:"Gateway" default:"30s" placeholder:"DURATION" help:"Answer 504 after this long (default: 30s)."`
}

// Validate is called once the flags are parsed.
func (f *Flags) Validate(*kong.Context) error {
	if f.MaxBody <= 0 || f.MaxRequests <= 0 || f.RequestTimeout <= 0 {
		return errors.New("--max-body, --max-requests and --request-timeout must be more than 0")
	}
	if f.APIKey != "" && strings.TrimSpace(f.APIKey) == "" {
		return errors.New("--api-key is blank: give a key, or leave it out")
	}
	if f.MaxRows <= 0 || f.MaxRows > messages.MaxRequestRows {
		return fmt.Errorf("--max-rows must be from 1 to %d", messages.MaxRequestRows)
	}
	return nil
}

// BodyBytes is the most that the bodies of the requests in flight may take together.
func (f *Flags) BodyBytes() int64 {
	if f.HTTP == "" {
		return 0
	}
	return max(256<<20, f.MaxBody)
}

// Server is a gateway that has its port.
type Server struct {
	// Version is the program's, for /info.
	Version string

	flags    Flags
	listener net.Listener
	log      *zap.Logger
}

// Listen takes the port, so that a wrong one is known before a model loads. Close must follow.
// Without --http the server does nothing.
func Listen(flags Flags, log *zap.Logger) (*Server, error) {
	address := flags.HTTP
	if address == "" {
		return &Server{}, nil
	}
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve --http; give a free port or address, such as 8080 or 127.0.0.1:8080: %w", err)
	}
	// A key that was saved in a file ends in a newline, which no header can carry.
	flags.APIKey = strings.TrimSpace(flags.APIKey)
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() && flags.APIKey == "" {
		log.Warn("the gateway is open to other machines and asks for no key: set --api-key, or give --http a bare port")
	}
	return &Server{flags: flags, listener: listener, log: log}, nil
}

// Close gives the port up.
func (s *Server) Close() {
	if s.listener != nil {
		_ = s.listener.Close()
	}
}

// Run serves until ctx ends, and then gives the requests in flight a few seconds to finish.
func (s *Server) Run(ctx context.Context, conn *nats.Conn, bus *jetstream.Bus, roster *jetstream.Roster) error {
	if s.listener == nil {
		return nil
	}
	g := &gateway{
		Flags: s.flags, version: s.Version, conn: conn, bus: bus, roster: roster,
		inFlight: make(chan struct{}, s.flags.MaxRequests), bodies: semaphore.NewWeighted(s.flags.BodyBytes()),
	}
	server := &http.Server{
		Handler: g.routes(), ErrorLog: zap.NewStdLog(s.log), MaxHeaderBytes: 64 << 10,
		// A read that times out also cancels its request, so this must not come before the request's own time-out.
		ReadTimeout: g.RequestTimeout + time.Second, IdleTimeout: 2 * time.Minute,
	}
	service.LimitConnections(server, 2)
	s.log.Info("the gateway is listening", zap.String("http", "http://"+s.listener.Addr().String()))
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("the gateway stopped: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = server.Shutdown(grace)
	return server.Close()
}
