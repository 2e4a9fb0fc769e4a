package service

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// PassagesSchema is that of a run which asks where its rows' passages are. Only such a result may exceed
// max_payload, since the first release's producer cannot fetch a large one, and never asks for these.
var PassagesSchema = []messages.Column{{Name: messages.PassagesColumn, Type: messages.TensorColumn, DType: messages.Int32, Rank: 2}}

var resultBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Answer publishes a result, in as many messages as it needs. A run that is gone needs none.
func (e *Env) Answer(ctx context.Context, result *messages.Result) error {
	buf := resultBuffers.Get().(*bytes.Buffer)
	defer resultBuffers.Put(buf)
	buf.Reset()
	parts, err := e.encodeResult(buf, result)
	if err != nil {
		return err
	}
	if err := e.Bus.Results(result.Run).Publish(ctx, result.Run, parts...); !errors.Is(err, jetstream.ErrRunGone) {
		return err
	}
	return nil
}

// encodeResult takes an empty buffer, which the message may lie in.
func (e *Env) encodeResult(buf *bytes.Buffer, result *messages.Result) ([]jetstream.Message, error) {
	err := messages.EncodeTo(buf, result)
	if err != nil {
		return nil, err
	}
	data := buf.Bytes()
	rows, limit := len(result.Rows), e.Bus.MaxPayload()
	switch {
	case result.Refusal != "":
		return []jetstream.Message{{ID: "refusal", Data: data}}, nil
	case len(data) <= limit || rows == 0 || (rows == 1 && slices.Equal(result.Schema, PassagesSchema)):
		return []jetstream.Message{{ID: jetstream.RowsID(result.Rows), Data: data}}, nil
	case rows == 1:
		failed := *result
		reason := fmt.Sprintf("the row's result takes %d bytes, and the broker's max_payload is %d: raise it, or shorten the row", len(data), limit)
		failed.Outcomes = []messages.Outcome{{Error: reason}}
		data, err = messages.Encode(&failed)
		return []jetstream.Message{{ID: jetstream.RowsID(result.Rows), Data: data}}, err
	}
	var parts []jetstream.Message
	step := max(1, rows/(len(data)/limit+1))
	for from := 0; from < rows; from += step {
		part, to := *result, min(rows, from+step)
		part.Rows, part.Outcomes = result.Rows[from:to], result.Outcomes[from:to]
		if from > 0 {
			part.Cost = messages.Cost{}
		}
		encoded, err := e.encodeResult(new(bytes.Buffer), &part)
		if err != nil {
			return nil, err
		}
		parts = append(parts, encoded...)
	}
	return parts, nil
}

// Refuse ends a run whose work this service cannot do.
func (e *Env) Refuse(ctx context.Context, run, id string, reason error) error {
	// A reason may quote an option of any length, and must still fit in a message.
	refusal := fmt.Sprintf("%.2000s", reason)
	e.Logger.Debug("refusing a job", zap.String("run", run), zap.String("reason", refusal))
	return e.Answer(ctx, &messages.Result{Run: run, Refusal: refusal, Origin: messages.Origin{Worker: id}})
}
