package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/fleet/cli"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

type cancelCommand struct {
	Job string `arg:"" help:"The job's id, as producer status shows it."`
	cli.NATS
}

func (c *cancelCommand) Help() string {
	return `Examples:

  producer status
  producer cancel wsl47iss7fah`
}

func (c *cancelCommand) Run(p *cli.Program) error {
	conn, err := c.Connect(p, "producer", glance)
	if err != nil {
		return err
	}
	defer conn.Close()
	if found, err := cancelPublished(p.Context, conn, c.Job); found || err != nil {
		return err
	}
	if err = client.Cancel(p.Context, conn, c.Job); errors.Is(err, client.ErrNoSuchRun) {
		return fmt.Errorf("there is no job %q: `producer status` lists them", c.Job)
	}
	return err
}

// cancelPublished takes a published job's id, or that of one of its runs, which alone would only
// be started again. It reports whether it found one.
func cancelPublished(ctx context.Context, conn *nats.Conn, id string) (bool, error) {
	bus, err := jetstream.New(conn, jetstream.Config{})
	if err != nil {
		return false, err
	}
	published, err := bus.Jobs(ctx)
	for _, job := range published {
		found := job.ID == id
		for _, shard := range job.Active {
			found = found || (shard.Run == id && id != "")
		}
		if !found {
			continue
		}
		jobs, err := client.NewJobs(conn, 0)
		if err == nil {
			job, err = jobs.Cancel(ctx, job.ID)
		}
		if err == nil && job.State != messages.Cancelled {
			err = fmt.Errorf("job %s has ended already: its state is %s", job.ID, job.State)
		}
		return true, err
	}
	return false, err
}
