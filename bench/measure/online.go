package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/compute/schedule"
	"github.com/stoker/stoker/internal/fleet/cli"
	"github.com/stoker/stoker/internal/fleet/gpuworker"
	"github.com/stoker/stoker/messages"
)

// Target is a route that takes {"texts":["…"]}.
type Target struct {
	Endpoint string        `arg:""`
	Texts    string        `arg:"" help:"A file of texts, with a NUL byte between them."`
	For      time.Duration `required:""`
}

var web = &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 4096}}

// post returns the status, or 0 if there was no answer.
func (t *Target) post(text string) int {
	body, _ := json.Marshal(map[string][]string{"texts": {text}})
	response, err := web.Post(t.Endpoint, "application/json", bytes.NewReader(body))
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return 0
	}
	return response.StatusCode
}

// timings are in milliseconds, by what was timed.
type timings map[string][]float64

func (t timings) add(name string, since time.Time) {
	t[name] = append(t[name], 1000*time.Since(since).Seconds())
}

func (t timings) print(elapsed time.Duration) error {
	figures := map[string]map[string]float64{}
	for name, times := range t {
		slices.Sort(times)
		count := len(times)
		figures[name] = map[string]float64{"count": float64(count), "rate": float64(count) / elapsed.Seconds(), "p50": times[count/2], "p99": times[count*99/100]}
	}
	return json.NewEncoder(os.Stdout).Encode(figures)
}

type aloneCommand struct {
	Target
	cli.ModelFlags
	cli.NATS
}

// Run gives each text to every way, in a random order, so that the machine's drift falls on all. A way's
// extra time is over the bare model's for the same text.
func (c *aloneCommand) Run(p *cli.Program) error {
	texts, err := readTexts(c.Texts)
	if err != nil {
		return err
	}
	if err := c.Resolve(); err != nil {
		return err
	}
	replica, rows, err := loadBare(p, &c.ModelFlags, gpuworker.Flags{}, texts)
	if err != nil {
		return err
	}
	conn, err := c.Connect(p, "bench", time.Minute)
	if err != nil {
		return err
	}
	defer conn.Close()
	prepared := map[string]*messages.Batch{}
	for i, text := range texts {
		prepared[text] = batch.Cut(messages.Header{Rows: []int64{0}}, rows[i:i+1], 1)[0]
	}
	times := timings{}
	ways := map[string]func(text string) error{
		"bare": func(text string) error {
			_, err := schedule.RunAll(p.Context, replica.Model.NewRunner(), prepared[text])
			return err
		},
		"nats": func(text string) error {
			since := time.Now()
			reply, err := client.Infer(p.Context, conn, c.Name, messages.Request{Texts: []string{text}})
			if err == nil {
				times.add("outside", since.Add(time.Duration(reply.ComputeSeconds*float64(time.Second))))
			}
			return err
		},
		"http": func(text string) error {
			if status := c.post(text); status != http.StatusOK {
				return fmt.Errorf("the gateway answered %d", status)
			}
			return nil
		},
	}
	const leastTexts = 150
	started := time.Now()
	for i := 0; i < len(texts) && (i < leastTexts || time.Since(started) < c.For); i++ {
		for name, send := range ways {
			since := time.Now()
			if err := send(texts[i]); err != nil {
				return err
			}
			times.add(name, since)
		}
		for _, way := range []string{"nats", "http"} {
			times[way+" extra"] = append(times[way+" extra"], times[way][i]-times["bare"][i])
		}
	}
	return times.print(time.Since(started))
}

type crowdCommand struct {
	Target
	Clients int     `xor:"load" required:"" help:"Clients that each send a request when their last is answered."`
	Rate    float64 `xor:"load" required:"" help:"Requests a second, sent whether or not any is answered."`
}

// Run times the answers by their status.
func (c *crowdCommand) Run(*cli.Program) error {
	texts, err := readTexts(c.Texts)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var sent atomic.Int64
	var requests sync.WaitGroup
	times, started := timings{}, time.Now()
	send := func(since time.Time) {
		status := c.post(texts[int(sent.Add(1))%len(texts)])
		mu.Lock()
		defer mu.Unlock()
		times.add(fmt.Sprint(status), since)
	}
	for range c.Clients {
		requests.Go(func() {
			for time.Since(started) < c.For {
				send(time.Now())
			}
		})
	}
	for i := range int(c.Rate * c.For.Seconds()) {
		// A request is timed from when it was due, so that falling behind hides nothing.
		due := started.Add(time.Duration(float64(i) / c.Rate * float64(time.Second)))
		time.Sleep(time.Until(due))
		requests.Go(func() { send(due) })
	}
	requests.Wait()
	return times.print(time.Since(started))
}
