package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// served has one worker for each name on the bus.
func (g *gateway) served() []messages.Presence {
	return slices.CompactFunc(g.roster.Present(messages.WorkerRole, ""), func(a, b messages.Presence) bool { return a.Name == b.Name })
}

// find picks the model that was named or, if none was, the only one that has one of the tasks.
func (c *call) find(model string, tasks ...string) (messages.Presence, *problem) {
	if !c.conn.IsConnected() {
		return messages.Presence{}, unavailable.because("the broker is away")
	}
	served := c.served()
	suits := func(w messages.Presence) bool { return len(tasks) == 0 || slices.Contains(tasks, w.Task) }
	found := matching(served, model)
	if len(found) > 1 {
		found = slices.DeleteFunc(found, func(w messages.Presence) bool { return !suits(w) })
	}
	switch {
	case len(found) == 0 && model != "":
		return messages.Presence{}, unavailable.because("no worker serves %q; being served: %s", model, names(served)).in("model")
	case len(found) == 0:
		return messages.Presence{}, unavailable.because("no worker serves a model for this route; being served: %s", names(served))
	case len(found) > 1:
		return messages.Presence{}, invalid.because(`several models fit (%s): give one's name as "model" under /v1, or put /models/NAME before any other route`, names(found)).in("model")
	case !suits(found[0]):
		return messages.Presence{}, wrongTask.because("the task of %s is %s, and this route is for %s; /v1/infer takes any", found[0].Name, found[0].Task, strings.Join(tasks, " or ")).in("model")
	}
	return found[0], nil
}

// matching prefers a name on the bus to a hub id, folder or URL, and that to the last part of one.
func matching(served []messages.Presence, model string) []messages.Presence {
	for _, matches := range []func(w messages.Presence) bool{
		func(w messages.Presence) bool { return model == "" || w.Name == model },
		func(w messages.Presence) bool { return strings.EqualFold(w.Model, model) },
		func(w messages.Presence) bool {
			return !strings.ContainsAny(model, "/@") && w.Name == jetstream.ModelName(model)
		},
	} {
		if found := slices.DeleteFunc(slices.Clone(served), func(w messages.Presence) bool { return !matches(w) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

func names(workers []messages.Presence) string {
	if len(workers) == 0 {
		return "nothing"
	}
	list := make([]string, len(workers))
	for i, w := range workers {
		list[i] = fmt.Sprintf("%s (%s)", w.Name, w.Task)
	}
	return strings.Join(list, ", ")
}

func (c *call) checkRows(rows int) *problem {
	switch {
	case rows == 0:
		return empty.because("the request has no texts")
	case rows > c.MaxRows:
		return tooManyRows.because("the request has %d texts, and the limit is %d (--max-rows): split it", rows, c.MaxRows)
	}
	return nil
}

// ask sends a request to a model's workers, and says in the response's headers who answered.
func (c *call) ask(worker messages.Presence, request messages.Request) (*messages.Reply, *problem) {
	if p := c.checkRows(len(request.Texts)); p != nil {
		return nil, p
	}
	ctx := c.Context()
	if own := int64(request.TimeoutMS); own > 0 && own < c.RequestTimeout.Milliseconds() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(own)*time.Millisecond)
		defer cancel()
	}
	reply, err := client.Infer(ctx, c.conn, worker.Name, request)
	if err != nil {
		return nil, problemOf(err)
	}
	truncated := 0
	for _, outcome := range reply.Outcomes {
		if outcome.Truncated {
			truncated++
		}
	}
	header := c.w.Header()
	header.Set("X-Stoker-Worker", reply.Origin.Worker)
	header.Set("X-Stoker-Device", reply.Origin.Device)
	header.Set("X-Stoker-Batch", reply.Origin.Batch)
	header.Set("X-Stoker-Truncated", strconv.Itoa(truncated))
	header.Set("Server-Timing", fmt.Sprintf("queue;dur=%.3f, compute;dur=%.3f", 1000*reply.QueueSeconds, 1000*reply.ComputeSeconds))
	// These are Text Embeddings Inference's, and in whole milliseconds.
	header.Set("X-Queue-Time", strconv.Itoa(int(1000*reply.QueueSeconds)))
	header.Set("X-Inference-Time", strconv.Itoa(int(1000*reply.ComputeSeconds)))
	header.Set("X-Compute-Tokens", strconv.FormatInt(reply.Tokens, 10))
	return reply, nil
}

// askAll is ask for an API that has no place for the error of a single row.
func (c *call) askAll(worker messages.Presence, request messages.Request, columns ...messages.ColumnType) (*messages.Reply, *problem) {
	reply, p := c.ask(worker, request)
	if p != nil {
		return nil, p
	}
	if !slices.EqualFunc(reply.Schema, columns, func(c messages.Column, t messages.ColumnType) bool { return c.Type == t }) {
		return nil, internal.because("the workers for %s have different tasks: give each model its own --name", worker.Name)
	}
	for i, outcome := range reply.Outcomes {
		if strings.Contains(outcome.Error, "longer than the limit") {
			outcome.Error += `: shorten it, or send "truncate": true`
		}
		if outcome.Error != "" {
			return nil, invalid.because("text %d: %s", i, outcome.Error)
		}
	}
	return reply, nil
}

// describe asks again whenever the name's fingerprint changes.
func (c *call) describe(worker messages.Presence) (*messages.Description, *problem) {
	if known, ok := c.descriptions.Load(worker.Name); ok && known.(*messages.Description).Fingerprint == worker.Fingerprint {
		return known.(*messages.Description), nil
	}
	description, err := client.Describe(c.Context(), c.conn, worker.Name)
	if err != nil {
		return nil, problemOf(err)
	}
	c.descriptions.Store(worker.Name, description)
	return description, nil
}

// textsOf reads a string, or a list of strings, from the key of the body that is named.
func textsOf(key string, raw json.RawMessage) (texts []string, p *problem) {
	var value any
	_ = json.Unmarshal(raw, &value) // it is valid, or missing
	list, isList := value.([]any)
	if !isList {
		list = []any{value}
	}
	for _, item := range list {
		text, isText := item.(string)
		switch {
		case isList && isTokens(item):
			return nil, malformed.because("%q holds token ids, and stoker takes only text, since ids from another tokenizer would mean other words: "+
				"send strings (in LangChain, set check_embedding_ctx_length=False)", key).in(key)
		case !isText:
			return nil, invalid.because("%q must be a string or a list of strings", key).in(key)
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func isTokens(item any) bool {
	if list, ok := item.([]any); ok && len(list) > 0 {
		item = list[0]
	}
	_, isNumber := item.(float64)
	return isNumber
}
