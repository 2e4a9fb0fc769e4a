package main

import (
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/cli"
	"github.com/stoker/stoker/internal/gateway"
	"github.com/stoker/stoker/internal/jobs"
	"github.com/stoker/stoker/internal/producer"
	"github.com/stoker/stoker/jetstream"
)

type serveCommand struct {
	Jobs    jobs.Flags    `embed:""`
	Gateway gateway.Flags `embed:""`
	cli.NATS
	cli.Service
}

func (c *serveCommand) Run(p *cli.Program) error {
	if c.Gateway.HTTP == "" && len(c.Jobs.DataRoot) == 0 {
		return cli.Usage(errors.New("there is nothing to serve: give --data-root to run published jobs, --http for the gateway, or both"))
	}
	// Being stopped is no failure, at whichever step.
	if err := c.serve(p); p.Context.Err() == nil {
		return err
	}
	return nil
}

func (c *serveCommand) serve(p *cli.Program) error {
	root, err := producer.NewRoot(c.Jobs.DataRoot)
	if err != nil {
		return err
	}
	api, err := gateway.Listen(c.Gateway, p.Logger)
	if err != nil {
		return err
	}
	defer api.Close()
	monitor, stop, err := c.Monitor("")
	if err != nil {
		return err
	}
	defer stop()
	conn, err := c.Connect(p, "producer", 0)
	if err != nil {
		return err
	}
	defer conn.Close()
	bus, err := jetstream.New(conn, jetstream.Config{Replicas: c.Replicas, AckWait: c.AckWait, AbandonAfter: c.AbandonAfter, Logger: p.Logger})
	if err != nil {
		return err
	}
	roster, err := bus.Roster(p.Context)
	if err != nil {
		return err
	}
	defer roster.Close()
	server, err := jobs.New(p.Context, jobs.Config{
		Conn: conn, Bus: bus, Roster: roster, Root: root, Shards: c.Jobs.Shards, Replicas: c.Replicas, AbandonAfter: c.AbandonAfter, Logger: p.Logger,
	})
	if err != nil {
		return err
	}
	monitor.WatchQueue("shards", bus.Shards())
	monitor.SetReady(conn.IsConnected)
	p.Logger.Info("producer is serving")
	group, ctx := errgroup.WithContext(p.Context)
	group.Go(func() error { return server.Run(ctx) })
	group.Go(func() error { return api.Run(ctx, conn, roster) })
	return group.Wait()
}
