package gateway

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/stoker/stoker/internal/fleet/openai"
	"github.com/stoker/stoker/messages"
)

func embeddings(c *call) (any, *problem) {
	asked, worker, p := c.readOpenAI(openai.Embeddings)
	if p != nil {
		return nil, p
	}
	return c.answerEmbeddings(asked, worker)
}

func (c *call) answerEmbeddings(asked *openai.Call, worker messages.Presence) (any, *problem) {
	reply, p := c.askAll(worker, asked.Request, messages.TensorColumn)
	if p != nil {
		return nil, p
	}
	return asked.Response(reply), nil
}

func listModels(c *call) (any, *problem) {
	served, p := c.served()
	data := []object{}
	for _, worker := range served {
		data = append(data, modelObject(worker))
	}
	return object{"object": "list", "data": data}, p
}

func showModel(c *call) (any, *problem) {
	served, p := c.served()
	if p != nil {
		return nil, p
	}
	model := c.PathValue("model")
	if found := matching(served, model); len(found) > 0 && model != "" {
		return modelObject(found[0]), nil
	}
	return nil, unknownModel.because("no worker serves %q; being served: %s", model, names(served)).in("model")
}

// modelObject has no time of creation to give, and OpenAI's clients need the key.
func modelObject(worker messages.Presence) object {
	return object{
		"id": worker.Name, "object": "model", "created": 0, "owned_by": "stoker",
		"source": worker.Model, "task": worker.Task, "images": worker.Images,
	}
}

// readOpenAI reads the body of one of OpenAI's routes, and finds who is to answer it.
func (c *call) readOpenAI(route openai.Route) (*openai.Call, messages.Presence, *problem) {
	asked, err := openai.Read(route, c.body, messages.Options{})
	if err != nil {
		return nil, messages.Presence{}, badBody(err)
	}
	asked.ID, asked.Created = rand.Text(), time.Now().Unix()
	worker, p := c.find(asked.Request.Model, route.Task())
	return asked, worker, p
}

func badBody(err error) *problem {
	p := invalid.because("%v", err)
	if errors.Is(err, openai.ErrTokenIDs) {
		p.kind = malformed
	}
	if fault, ok := errors.AsType[*openai.KeyError](err); ok {
		p.in(fmt.Sprintf("%.80s", fault.Key))
	}
	return p
}
