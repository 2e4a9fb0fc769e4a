package gateway

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/fleet/openai"
	"github.com/stoker/stoker/messages"
)

// teiOptions are the keys that Text Embeddings Inference's routes share.
type teiOptions struct {
	Truncate            *bool  `json:"truncate"`
	TruncationDirection string `json:"truncation_direction"`
}

// read decodes the body into one that embeds t, and returns the options that t stands for.
func (t *teiOptions) read(c *call, body any) (messages.Options, *problem) {
	if p := c.decode(body); p != nil {
		return messages.Options{}, p
	}
	if t.TruncationDirection != "" && !strings.EqualFold(t.TruncationDirection, "right") {
		return messages.Options{}, invalid.because("truncation_direction %q is not supported: stoker cuts a text on the right", t.TruncationDirection)
	}
	if t.Truncate != nil && !*t.Truncate {
		return messages.Options{Long: "error"}, nil
	}
	return messages.Options{}, nil
}

// teiInputs are those keys, and the rows.
type teiInputs struct {
	teiOptions
	Inputs json.RawMessage `json:"inputs"`
}

// request decodes the body into one that embeds t, and asks for its text or list of texts.
func (t *teiInputs) request(c *call, body any) (request messages.Request, p *problem) {
	if request.Options, p = t.read(c, body); p == nil {
		request.Texts, p = textsOf("inputs", t.Inputs)
	}
	return request, p
}

func embed(c *call) (any, *problem) {
	var body struct {
		teiInputs
		Normalize  *bool  `json:"normalize"`
		PromptName string `json:"prompt_name"`
		Dimensions *int   `json:"dimensions"`
	}
	request, p := body.request(c, &body)
	if p != nil {
		return nil, p
	}
	request.Options.Normalize, request.Options.PromptName = cmp.Or(body.Normalize, new(true)), body.PromptName
	if body.Dimensions != nil {
		if request.Options.Dimensions = *body.Dimensions; *body.Dimensions < 1 {
			return nil, invalid.because("dimensions must be at least 1")
		}
	}
	worker, p := c.find(c.PathValue("model"), "embed")
	if p != nil {
		return nil, p
	}
	reply, p := c.askAll(worker, request, messages.TensorColumn)
	if p != nil {
		return nil, p
	}
	vectors := make([][]float32, len(reply.Outcomes))
	for i, outcome := range reply.Outcomes {
		vectors[i] = messages.Elements[float32](*outcome.Values[0].Tensor)
	}
	return vectors, nil
}

func predict(c *call) (any, *problem) {
	var body struct {
		teiInputs
		RawScores bool `json:"raw_scores"`
	}
	options, p := body.read(c, &body)
	if p != nil {
		return nil, p
	}
	rows, isBatch, p := sequencesOf(body.Inputs)
	if p = cmp.Or(p, c.checkRows(len(rows))); p != nil {
		return nil, p
	}
	worker, p := c.findEither(c.PathValue("model"), "classify", "rerank")
	if p != nil {
		return nil, p
	}
	// A request is all pairs or has none, and this batch may mix them.
	predictions := make([][]messages.Score, len(rows))
	options.RawScores = body.RawScores
	for _, size := range []int{1, 2} {
		request := messages.Request{Options: options}
		c.places = nil
		for i, row := range rows {
			if len(row) == size {
				request.Texts, request.Pairs, c.places = append(request.Texts, row[0]), append(request.Pairs, row[1:]...), append(c.places, i)
			}
		}
		if len(c.places) == 0 {
			continue
		}
		scores, p := c.labelScores(worker, request)
		if p != nil {
			return nil, p
		}
		for i, place := range c.places {
			predictions[place] = scores[i]
		}
	}
	if isBatch {
		return predictions, nil
	}
	return predictions[0], nil
}

// findEither takes the second task where no model has the first: to Text Embeddings Inference, a
// reranker is a classifier with one label.
func (c *call) findEither(model, first, second string) (messages.Presence, *problem) {
	worker, p := c.find(model, first)
	if p != nil && p.kind != invalid {
		if other, none := c.find(model, second); none == nil {
			return other, nil
		}
	}
	return worker, p
}

func rerank(c *call) (any, *problem) {
	var body struct {
		teiOptions
		Query      *string         `json:"query"`
		Texts      json.RawMessage `json:"texts"`
		RawScores  bool            `json:"raw_scores"`
		ReturnText bool            `json:"return_text"`
	}
	options, p := body.read(c, &body)
	if p != nil {
		return nil, p
	}
	texts, p := textsOf("texts", body.Texts)
	if p != nil {
		return nil, p
	}
	worker, p := c.findReranker(c.PathValue("model"), body.Query, texts)
	if p != nil {
		return nil, p
	}
	order, logits, p := c.rank(worker, *body.Query, texts, options)
	if p != nil {
		return nil, p
	}
	type rank struct {
		Index int     `json:"index"`
		Text  *string `json:"text,omitempty"`
		Score float32 `json:"score"`
	}
	ranks := make([]rank, len(texts))
	for place, i := range order {
		if ranks[place] = (rank{Index: i, Score: scoreOf(logits[i], body.RawScores)}); body.ReturnText {
			ranks[place].Text = &texts[i]
		}
	}
	return ranks, nil
}

// teiEmbeddings is OpenAI's route as Text Embeddings Inference has it, which ignores the body's model and cuts a long text.
func teiEmbeddings(c *call) (any, *problem) {
	var cutting teiOptions
	options, p := cutting.read(c, &cutting)
	if p != nil {
		return nil, p
	}
	asked, err := openai.Read(openai.Embeddings, c.body, messages.Options{})
	if err != nil {
		return nil, badBody(err)
	}
	asked.Request.Options.Long = options.Long
	worker, p := c.find(cmp.Or(c.PathValue("model"), asked.Request.Model), "embed")
	if p != nil && c.PathValue("model") == "" {
		worker, p = c.find("", "embed")
	}
	if p != nil {
		return nil, p
	}
	return c.answerEmbeddings(asked, worker)
}

func tokenize(c *call) (any, *problem) {
	var body struct {
		teiInputs
		AddSpecialTokens *bool  `json:"add_special_tokens"`
		PromptName       string `json:"prompt_name"`
	}
	request, p := body.request(c, &body)
	if p = cmp.Or(p, c.checkRows(len(request.Texts))); p != nil {
		return nil, p
	}
	worker, p := c.find(c.PathValue("model"))
	if p != nil {
		return nil, p
	}
	asked := messages.Tokenize{Texts: request.Texts, Bare: !*cmp.Or(body.AddSpecialTokens, new(true)), PromptName: body.PromptName}
	tokens, err := client.Tokenize(c.Context(), c.conn, worker.Name, asked)
	if err != nil {
		return nil, problemOf(err)
	}
	return tokens, nil
}
