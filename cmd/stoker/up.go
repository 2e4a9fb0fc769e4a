package main

import (
	"context"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/broker"
	"github.com/stoker/stoker/internal/cli"
	"github.com/stoker/stoker/internal/gateway"
	"github.com/stoker/stoker/internal/jobs"
	"github.com/stoker/stoker/internal/producer"
	"github.com/stoker/stoker/jetstream"
)

type upCommand struct {
	fleet
	cli.Service
	Jobs    jobs.Flags    `embed:""`
	Gateway gateway.Flags `embed:""`
	Listen  string        `group:"Broker" default:"127.0.0.1:4222" placeholder:"ADDR" help:"Where the broker listens. It asks for no credentials (default: 127.0.0.1:4222)."`
	Store   string        `group:"Broker" placeholder:"DIR" help:"Keep the queues here, across restarts (default: a temporary folder)."`
}

func (c *upCommand) Run(p *cli.Program) error {
	if err := c.Resolve(); err != nil {
		return err
	}
	root, err := producer.NewRoot(c.Jobs.DataRoot)
	if err != nil {
		return err
	}
	api, err := gateway.Listen(c.Gateway, p.Logger)
	if err != nil {
		return err
	}
	defer api.Close()
	return c.host(p, c.Service, broker.Config{Listen: c.Listen, Store: c.Store, Logger: p.Logger}, func(ctx context.Context, b *broker.Broker, conn *nats.Conn) error {
		bus, err := jetstream.New(conn, jetstream.Config{AckWait: c.AckWait, AbandonAfter: c.AbandonAfter, Logger: p.Logger})
		if err != nil {
			return err
		}
		roster, err := bus.Roster(ctx)
		if err != nil {
			return err
		}
		defer roster.Close()
		server, err := jobs.New(ctx, jobs.Config{
			Conn: conn, Bus: bus, Roster: roster, Root: root, Shards: c.Jobs.Shards, AbandonAfter: c.AbandonAfter, Logger: p.Logger,
		})
		if err != nil {
			return err
		}
		p.Logger.Info("the fleet is serving "+c.Name, zap.String("nats", b.URL()))
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return server.Run(ctx) })
		group.Go(func() error { return api.Run(ctx, conn, roster) })
		return group.Wait()
	})
}
