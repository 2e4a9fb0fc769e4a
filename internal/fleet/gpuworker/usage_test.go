package gpuworker_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testfleet"
	"github.com/stoker/stoker/messages"
)

func TestUsageCountsEachRowOfAnyTask(t *testing.T) {
	f, long := testfleet.New(t), strings.Repeat("my card ", 9)
	for _, c := range []struct {
		model   string
		options messages.Options
		columns string
		// want has the usage columns of the rows "a" and long, with false as 0.
		want [2][]int64
	}{
		{"bert-embed", messages.Options{MaxLength: 6}, "embedding input_tokens truncated", [2][]int64{{3, 0}, {6, 1}}},
		{"t5", messages.Options{MaxLength: 2, Prefix: "a a ", MaxNewTokens: 4, MinNewTokens: new(4)},
			"output finish_reason input_tokens output_tokens truncated", [2][]int64{{2, 4, 1}, {2, 4, 1}}},
	} {
		f.Serve(c.model, testenv.Tiny(c.model))
		c.options.Usage = true
		run, err := client.Start(t.Context(), f.Conn, client.Config{Model: c.model, Options: c.options})
		f.Must(err)
		schema, _, err := run.Schema(t.Context())
		f.Must(err)
		var names []string
		for _, column := range schema {
			names = append(names, column.Name)
		}
		var read, generated int64
		for i, text := range []string{"a", long} {
			f.Must(run.Send(t.Context(), client.Row{Text: text}))
			output, err := run.Next(t.Context())
			f.Must(err)
			var got []int64
			for _, value := range output.Values[len(schema)-len(c.want[i]):] {
				got = append(got, int64(value.Tensor.Data[0]))
			}
			if read += got[0]; !slices.Equal(got, c.want[i]) || strings.Join(names, " ") != c.columns {
				t.Errorf("%s: %q has %v in %v", c.model, text, got, names)
			}
			generated += int64(c.options.MaxNewTokens)
		}
		if stats := run.Stats(); stats.Tokens != read || stats.OutputTokens != generated {
			t.Errorf("%s: the run counts %+v", c.model, stats)
		}
		f.Must(run.Close())

		reply, err := client.Infer(t.Context(), f.Conn, c.model, messages.Request{Texts: []string{long}, Options: c.options})
		f.Must(err)
		if !slices.Equal(reply.Schema, schema[:len(schema)-1]) || !reply.Outcomes[0].Truncated || reply.Tokens != c.want[1][0] {
			t.Errorf("%s: a request gets %+v", c.model, reply)
		}
	}
}
