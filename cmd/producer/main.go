// Command producer sends jobs to a running fleet, serves published ones, and shows and cancels them.
package main

import (
	"time"

	"github.com/stoker/stoker/internal/fleet/cli"
)

const description = `Send jobs to a running fleet, and look after them.

Examples:

  # Run a job, and wait for it
  producer submit reviews.csv -o embeddings.parquet -m sentence-transformers/all-MiniLM-L6-v2

  # Watch the queues, the workers and the jobs
  producer status --watch

  # See more examples, and a command's flags
  producer help submit`

type commands struct {
	cli.Common
	Submit submitCommand `cmd:"" help:"Run a job on the fleet, and wait for it. Run it again to resume."`
	Serve  serveCommand  `cmd:"" help:"Run published jobs and the HTTP gateway, until stopped."`
	Status statusCommand `cmd:"" help:"Show the models, queues, services and jobs."`
	Cancel cancelCommand `cmd:"" help:"Stop a job and drop its queued work. Its checkpoint stays."`
}

func main() { cli.Main("producer", description, &commands{}) }

// glance is how long a command that someone is waiting on looks for the broker.
const glance = 2 * time.Second
