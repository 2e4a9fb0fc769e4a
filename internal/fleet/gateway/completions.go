package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/fleet/openai"
	"github.com/stoker/stoker/messages"
)

func complete(route openai.Route) handler {
	return func(c *call) (any, *problem) {
		asked, worker, p := c.readOpenAI(route)
		if p != nil {
			return nil, p
		}
		if asked.Stream {
			return nil, c.stream(asked, worker)
		}
		reply, p := c.ask(worker, asked.Request)
		if p != nil {
			return nil, p
		}
		if err := asked.Failure(reply); err != nil {
			return nil, invalid.because("%v", err)
		}
		return asked.Response(reply), nil
	}
}

// stream sends no header before the first text, so that a refusal still has its status. A later problem is an event.
func (c *call) stream(asked *openai.Call, worker messages.Presence) *problem {
	request := asked.Request
	if p := c.checkRows(request.Rows()); p != nil {
		return p
	}
	request.Model = c.named
	begun := make([]bool, request.Rows())
	more := func(row int, text string) {
		c.sendEvent(asked.Chunk(worker.Model, row, text, !begun[row]))
		begun[row] = true
	}
	reply, err := client.Stream(c.Context(), c.conn, worker.Name, request, more)
	if err != nil {
		return problemOf(err)
	}
	if err := asked.Failure(reply); err != nil {
		return invalid.because("%v", err)
	}
	for row := range begun {
		if !begun[row] {
			more(row, "")
		}
	}
	for _, chunk := range asked.LastChunks(worker.Model, reply) {
		c.sendEvent(chunk)
	}
	c.sendData("[DONE]")
	return nil
}

func (c *call) sendEvent(event object) {
	data, _ := json.Marshal(event) // it holds only strings and whole numbers
	c.sendData(string(data))
}

func (c *call) sendData(data string) {
	controller := http.NewResponseController(c.w)
	if !c.streaming {
		c.streaming = true
		c.w.Header().Set("Content-Type", "text/event-stream")
		c.w.Header().Set("Cache-Control", "no-cache")
		c.w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
		_ = controller.SetWriteDeadline(time.Now().Add(2 * c.RequestTimeout))
	}
	// If the caller has gone, its context ends the request.
	_, _ = fmt.Fprintf(c.w, "data: %s\n\n", data)
	_ = controller.Flush()
}
