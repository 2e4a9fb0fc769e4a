package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/fleet/cli"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

type submitCommand struct {
	producer.Flags
	cli.ModelName
	cli.NATS
	cli.Streams
	Detach         bool          `group:"Published jobs" help:"Publish the job for producer serve to run, and print its id."`
	ID             string        `name:"id" group:"Published jobs" placeholder:"ID" help:"With --detach, the job's id: one that is published twice runs once."`
	ConnectTimeout time.Duration `group:"Broker" default:"30s" placeholder:"DURATION" help:"How long to try the first connection; 0 is for ever (default: 30s)."`
}

func (c *submitCommand) Help() string {
	return `Examples:

  # Embed the column "text", on the workers that have this model
  producer submit reviews.csv -o embeddings.parquet -m sentence-transformers/all-MiniLM-L6-v2

  # Write a file for each one in a bucket, through a broker on another machine
  producer submit 'gs://bucket/in/*.csv.gz' -o gs://bucket/out/ -m my-model --nats nats://broker:4222

  # Leave the job to "producer serve", and print its id
  producer submit /data/reviews.csv -o /data/labels.csv -m my-model --detach`
}

func (c *submitCommand) Run(p *cli.Program) error {
	if c.Detach {
		return c.detach(p)
	}
	if c.ID != "" {
		return cli.Usage(errors.New("--id names a published job: add --detach"))
	}
	job, err := p.NewJob(c.Flags, &c.ModelName, c.Streams)
	if err != nil {
		return err
	}
	job.LimitMemory = true
	conn, err := c.Connect(p, "producer", c.ConnectTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	return p.RunJob(p.Context, conn, job)
}

// detach publishes the job. It looks at no input or output, since only a server has to be able to reach them.
func (c *submitCommand) detach(p *cli.Program) error {
	if err := c.ReadFiles(p.Context, nil); err != nil {
		return err
	}
	job, err := c.published()
	if err != nil {
		return err
	}
	conn, err := c.Connect(p, "producer", c.ConnectTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	jobs, err := client.NewJobs(conn, c.Replicas)
	if err != nil {
		return err
	}
	id, err := jobs.Publish(p.Context, job)
	if err == nil {
		_, err = fmt.Println(id)
	}
	return err
}

func (c *submitCommand) published() (job messages.Job, err error) {
	if err := cmp.Or(c.Resolve(), c.CheckUsage()); err != nil {
		return nil, err
	}
	locations := []*string{&c.Output, &c.Report}
	for i := range c.Input {
		locations = append(locations, &c.Input[i])
	}
	for _, location := range locations {
		if *location == "-" {
			return nil, cli.Usage(errors.New("--detach cannot use standard input or output: name a file"))
		}
		if *location == "" || bucket.IsURL(*location) {
			continue
		}
		folder := strings.HasSuffix(*location, "/")
		if *location, err = filepath.Abs(*location); err != nil {
			return nil, err
		} else if folder {
			*location += "/"
		}
	}
	data, _ := json.Marshal(c.Flags) // its numbers are finite
	if err := json.Unmarshal(data, &job); err != nil {
		return nil, err
	}
	job["model"], job["name"] = c.Model, c.Name
	if c.ID != "" {
		if err := jetstream.CheckName(c.ID); err != nil {
			return nil, cli.Usage(fmt.Errorf("--id: %w", err))
		}
		job["id"] = c.ID
	}
	return job, nil
}
