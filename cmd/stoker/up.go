package main

import (
	"context"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/broker"
	"github.com/stoker/stoker/internal/cli"
)

type upCommand struct {
	fleet
	cli.Service
	Listen string `group:"Broker" default:"127.0.0.1:4222" placeholder:"ADDR" help:"Where the broker listens. It asks for no credentials (default: 127.0.0.1:4222)."`
	Store  string `group:"Broker" placeholder:"DIR" help:"Keep the queues here, across restarts (default: a temporary folder)."`
}

func (c *upCommand) Run(p *cli.Program) error {
	if err := c.Resolve(); err != nil {
		return err
	}
	return c.host(p, c.Service, broker.Config{Listen: c.Listen, Store: c.Store}, func(ctx context.Context, b *broker.Broker, _ *nats.Conn) error {
		p.Logger.Info("the fleet is serving "+c.Name, zap.String("nats", b.URL()))
		<-ctx.Done()
		return nil
	})
}
