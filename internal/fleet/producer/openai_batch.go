package producer

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/fleet/openai"
	"github.com/stoker/stoker/messages"
)

// batchFormat is JSON Lines of OpenAI's requests. Its output has their responses, in place of columns.
const batchFormat = "openai-batch"

// aboutColumns are the flags that mean nothing for it.
var aboutColumns = []option.Key{"column", "pair_column", "template", "messages_column", "image_column", "keep", "as", "split", "query", "update"}

func selectRequests(f *Flags) (selection, error) {
	for o := range option.All(f) {
		if o.Given() && slices.Contains(aboutColumns, o.Key) {
			return selection{}, usagef("%s does not apply to %s, whose lines are whole requests: leave it out", o.Key, option.Key("input_format").Is(batchFormat))
		}
	}
	return selection{names: []string{"custom_id", "url", "body"}, parts: messages.Parts{Text: true}, requests: true}, nil
}

func checkBatchOutput(format table.Format) error {
	if format.Kind != table.JSONLines {
		return usagef("the output of %s is JSON Lines: end its name in .jsonl", option.Key("input_format").Is(batchFormat))
	}
	return nil
}

// pickRequest is the JSON of an [openai.Line].
func (p *picker) pickRequest(record *table.Record) (string, error) {
	var cells [3]string
	for i := range cells {
		var err error
		if cells[i], err = record.Render(p.columns[i]); err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(openai.Line{CustomID: cells[0], URL: openai.Route(cells[1]), Body: json.RawMessage(cells[2])})
	if err != nil {
		return "", fmt.Errorf(`line %d: "body" is not a JSON object`, record.Line())
	}
	return string(data), nil
}

// customID is nil unless the row is a request that has one.
func (p *picker) customID(record *table.Record) *string {
	if p.requests {
		if id, err := record.Render(p.columns[0]); err == nil {
			return &id
		}
	}
	return nil
}
