package main

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"
	"golang.org/x/term"

	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/internal/fleet/cli"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/internal/fleet/status"
	"github.com/stoker/stoker/jetstream"
)

type statusCommand struct {
	JSON  bool `group:"Status" help:"Print JSON, one line each time."`
	Watch bool `group:"Status" help:"Print again every second, until stopped."`
	cli.NATS
}

func (c *statusCommand) Help() string {
	return `Examples:

  producer status --watch
  producer status --json --nats nats://broker:4222`
}

func (c *statusCommand) Run(p *cli.Program) error {
	conn, err := c.Connect(p, "producer", glance)
	if err != nil {
		return err
	}
	defer conn.Close()
	bus, err := jetstream.New(conn, jetstream.Config{Logger: p.Logger})
	if err != nil {
		return err
	}
	roster, err := bus.Roster(p.Context)
	if err != nil {
		return err
	}
	defer roster.Close()
	for {
		fleet, err := status.Gather(p.Context, bus, roster)
		if err == nil {
			if err := c.print(fleet); err != nil {
				return err
			}
		} else if c.Watch {
			p.Logger.Warn("the broker does not answer", zap.Error(err))
		}
		if !c.Watch {
			return err
		}
		if backoff.Sleep(p.Context, time.Second) != nil {
			return nil
		}
	}
}

func (c *statusCommand) print(fleet status.Fleet) error {
	out := producer.NewConsole(os.Stdout) // JSON leaves some of a file name's control characters as they are
	if c.JSON {
		return json.NewEncoder(out).Encode(fleet)
	}
	if c.Watch && term.IsTerminal(int(os.Stdout.Fd())) {
		const clearScreen = "\x1b[H\x1b[2J"
		fmt.Print(clearScreen)
	}
	return fleet.Print(out)
}
