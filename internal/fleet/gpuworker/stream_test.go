package gpuworker_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/compute/schedule"
	"github.com/stoker/stoker/internal/fleet/gpuworker"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testfleet"
	"github.com/stoker/stoker/messages"
)

// paused is a real generator that takes no further step, once it has taken those that it is allowed.
type paused struct {
	gpuworker.Executor
	allowed atomic.Int64
}

type pausedRunner struct {
	schedule.Runner
	*paused
}

func (p *paused) NewRunner() schedule.Runner { return pausedRunner{p.Executor.NewRunner(), p} }

func (p pausedRunner) Step(ctx context.Context) ([]schedule.Done, error) {
	if p.allowed.Add(-1) < 0 {
		return nil, nil
	}
	return p.Runner.Step(ctx)
}

func TestAStreamedOutputArrivesWhileItIsBeingGenerated(t *testing.T) {
	f, replica := testfleet.New(t), testfleet.Load(t, testenv.Tiny("llama-generate"))
	model := &paused{Executor: replica.Model}
	replica.Model = model
	f.ServeReplica(name, "", replica)
	const tokens, unlimited = 40, 1 << 40
	for what, c := range map[string]struct {
		options messages.Options
		whole   bool
	}{"greedy": {}, "beams": {messages.Options{NumBeams: 2}, true}, "strip": {messages.Options{Strip: "e.*e"}, true}} {
		request := messages.Request{Texts: []string{"my card", "<|im_end|>", "a refund"}, Options: c.options}
		request.Options.MaxNewTokens, request.Options.MinNewTokens = tokens, new(tokens)
		// Unless a piece comes first, the rows never end.
		if model.allowed.Store(tokens / 2); c.whole {
			model.allowed.Store(unlimited)
		}
		pieces := make([][]string, 3)
		reply, err := client.Stream(t.Context(), f.Conn, name, request, func(row int, text string) {
			pieces[row] = append(pieces[row], text)
			model.allowed.Store(unlimited)
		})
		f.Must(err)
		plain, err := client.Infer(t.Context(), f.Conn, name, request)
		f.Must(err)
		for _, row := range []int{0, 2} {
			if want := plain.Outcomes[row].Values[0].Text; strings.Join(pieces[row], "") != want || (len(pieces[row]) == 1) != c.whole {
				t.Errorf("%s: the pieces of %q are %q", what, want, pieces[row])
			}
		}
		if reply.Outcomes[1].Error == "" || pieces[1] != nil || reply.OutputTokens != 2*tokens {
			t.Errorf("%s: got %+v", what, reply)
		}
	}
}
