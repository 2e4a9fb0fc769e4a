// Package frontend runs published jobs and the gateway together, as `producer serve` and `stoker up` do.
package frontend

import (
	"context"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/fleet/cli"
	"github.com/stoker/stoker/internal/fleet/gateway"
	"github.com/stoker/stoker/internal/fleet/jobs"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/internal/fleet/service"
)

// planningBytes is room to list and check jobs' files.
const planningBytes = 96 << 20

// Flags are those of both commands.
type Flags struct {
	Jobs    jobs.Flags    `embed:""`
	Gateway gateway.Flags `embed:""`
	cli.Service
}

// Server has its data root and its port.
type Server struct {
	// LimitMemory sets a soft memory limit that follows the work. It does not suit a process that also holds a model.
	LimitMemory bool

	flags *Flags
	root  producer.Root
	api   *gateway.Server
	log   *zap.Logger
}

// With checks the data root and takes the port, so that a wrong one is known before a model loads or
// a broker answers, and then calls use. Being stopped is no failure, at whichever step.
func (f *Flags) With(p *cli.Program, use func(*Server) error) error {
	root, err := producer.NewRoot(f.Jobs.DataRoot)
	if err != nil {
		return err
	}
	api, err := gateway.Listen(f.Gateway, p.Logger)
	if err != nil {
		return err
	}
	defer api.Close()
	api.Version = producer.Version
	if err := use(&Server{flags: f, root: root, api: api, log: p.Logger}); p.Context.Err() == nil {
		return err
	}
	return nil
}

// Run serves until ctx ends. The monitor is ready, and announce is called, once a published job is sure to be kept.
func (s *Server) Run(ctx context.Context, conn *nats.Conn, monitor *service.Monitor, announce func()) error {
	f := s.flags
	if s.LimitMemory {
		defer producer.ReserveMemory(planningBytes + f.Gateway.BodyBytes())()
	}
	bus, err := f.Bus(conn, s.log)
	if err != nil {
		return err
	}
	roster, err := bus.Roster(ctx)
	if err != nil {
		return err
	}
	defer roster.Close()
	server, err := jobs.New(ctx, jobs.Config{
		Conn: conn, Bus: bus, Roster: roster, Root: s.root, Shards: f.Jobs.Shards, MaxUnpackLimit: f.Jobs.MaxUnpackLimit,
		Replicas: f.Replicas, AbandonAfter: f.AbandonAfter, Logger: s.log, LimitMemory: s.LimitMemory,
	})
	if err != nil {
		return err
	}
	monitor.WatchQueue("shards", bus.Shards())
	monitor.SetReady(conn, bus)
	announce()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Run(ctx) })
	group.Go(func() error { return s.api.Run(ctx, conn, bus, roster) })
	return group.Wait()
}
