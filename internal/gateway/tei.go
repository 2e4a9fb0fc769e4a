package gateway

import (
	"cmp"
	"encoding/json"
	"math"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/stoker/stoker/messages"
)

// teiOptions are the keys that Text Embeddings Inference's routes share.
type teiOptions struct {
	Truncate            *bool  `json:"truncate"`
	TruncationDirection string `json:"truncation_direction"`
	RawScores           bool   `json:"raw_scores"`
}

// read decodes the body into one that embeds t, and returns the options that t stands for.
func (t *teiOptions) read(c *call, body any) (messages.Options, *problem) {
	if p := c.decode(body); p != nil {
		return messages.Options{}, p
	}
	if t.TruncationDirection != "" && !strings.EqualFold(t.TruncationDirection, "right") {
		return messages.Options{}, invalid.because("truncation_direction %q is not supported: stoker cuts a text on the right", t.TruncationDirection)
	}
	return messages.Options{Long: long(t.Truncate == nil || *t.Truncate)}, nil
}

func embed(c *call) (any, *problem) {
	var body struct {
		teiOptions
		Inputs     json.RawMessage `json:"inputs"`
		Normalize  *bool           `json:"normalize"`
		PromptName string          `json:"prompt_name"`
		Dimensions *int            `json:"dimensions"`
	}
	options, p := body.read(c, &body)
	if p != nil {
		return nil, p
	}
	texts, p := textsOf("inputs", body.Inputs)
	if p != nil {
		return nil, p
	}
	options.Normalize, options.PromptName = cmp.Or(body.Normalize, new(true)), body.PromptName
	reply, p := c.embedTexts(c.PathValue("model"), texts, options, vectorShape{dimensions: body.Dimensions})
	if p != nil {
		return nil, p
	}
	return reply.vectors, nil
}

func predict(c *call) (any, *problem) {
	var body struct {
		teiOptions
		Inputs json.RawMessage `json:"inputs"`
	}
	options, p := body.read(c, &body)
	if p != nil {
		return nil, p
	}
	rows, isBatch, p := sequencesOf(body.Inputs)
	if p = cmp.Or(p, c.checkRows(len(rows))); p != nil {
		return nil, p
	}
	worker, p := c.findEither("classify", "rerank")
	if p != nil {
		return nil, p
	}
	// A request is all pairs or has none, and this batch may mix them.
	predictions := make([][]messages.Score, len(rows))
	for _, size := range []int{1, 2} {
		request, places := messages.Request{Options: options}, []int{}
		for i, row := range rows {
			if len(row) == size {
				request.Texts, request.Pairs, places = append(request.Texts, row[0]), append(request.Pairs, row[1:]...), append(places, i)
			}
		}
		if len(places) == 0 {
			continue
		}
		scores, p := c.score(worker, request, body.RawScores)
		if p != nil {
			return nil, p
		}
		for i, place := range places {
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
func (c *call) findEither(first, second string) (messages.Presence, *problem) {
	worker, p := c.find(c.PathValue("model"), first)
	if p != nil && p.kind != invalid {
		if other, none := c.find(c.PathValue("model"), second); none == nil {
			return other, nil
		}
	}
	return worker, p
}

// sequencesOf reads a text, a list of one or two texts, or a batch of such lists.
func sequencesOf(raw json.RawMessage) (rows [][]string, isBatch bool, p *problem) {
	var items []json.RawMessage
	isBatch = json.Unmarshal(raw, &items) == nil && items != nil && !slices.ContainsFunc(items, func(item json.RawMessage) bool { return item[0] != '[' })
	if !isBatch {
		items = []json.RawMessage{raw}
	}
	for _, item := range items {
		row, p := textsOf("inputs", item)
		if p != nil || len(row) < 1 || len(row) > 2 {
			return nil, false, invalid.because(`"inputs" must be a text, a pair ["a","b"], or a batch such as [["a"],["b"],["c","d"]]`)
		}
		rows = append(rows, row)
	}
	return rows, isBatch, nil
}

// score gives each row's labels, the best first.
func (c *call) score(worker messages.Presence, request messages.Request, raw bool) ([][]messages.Score, *problem) {
	if worker.Task == "rerank" {
		return c.scorePairs(worker, request, raw)
	}
	if raw {
		return nil, invalid.because("raw_scores is not supported for a classifier, and that is the task of %s", worker.Name)
	}
	request.Options.TopK = cmp.Or(request.Options.TopK, math.MaxInt32)
	reply, p := c.askAll(worker, request, messages.TextColumn, messages.NumberColumn, messages.ScoresColumn)
	if p != nil {
		return nil, p
	}
	scores := make([][]messages.Score, len(reply.Outcomes))
	for i, outcome := range reply.Outcomes {
		scores[i] = outcome.Values[2].Scores
	}
	return scores, nil
}

// scorePairs gives the sigmoid of a reranker's logit, whereas a worker applies the model's own activation.
func (c *call) scorePairs(worker messages.Presence, request messages.Request, raw bool) ([][]messages.Score, *problem) {
	model, p := c.describe(worker)
	if p != nil {
		return nil, p
	}
	isLogit := model.Activation == "Identity"
	if !isLogit && (raw || model.Activation != "Sigmoid") {
		return nil, invalid.because("%s applies %s to its logits, so they cannot be had: leave out raw_scores, or use /v1/infer", worker.Name, model.Activation)
	}
	reply, p := c.askAll(worker, request, messages.NumberColumn)
	if p != nil {
		return nil, p
	}
	scores := make([][]messages.Score, len(reply.Outcomes))
	for i, outcome := range reply.Outcomes {
		score := outcome.Values[0].Number
		if isLogit && !raw {
			score = float32(1 / (1 + math.Exp(-float64(score))))
		}
		scores[i] = []messages.Score{{Label: append(slices.Clip(model.Labels), "LABEL_0")[0], Score: score}}
	}
	return scores, nil
}

func rerank(c *call) (any, *problem) {
	var body struct {
		teiOptions
		Query      *string         `json:"query"`
		Texts      json.RawMessage `json:"texts"`
		ReturnText bool            `json:"return_text"`
	}
	options, p := body.read(c, &body)
	if p != nil {
		return nil, p
	}
	texts, p := textsOf("texts", body.Texts)
	if p = cmp.Or(p, c.checkRows(len(texts))); p != nil {
		return nil, p
	}
	if body.Query == nil {
		return nil, invalid.because(`"query" must be a string`)
	}
	// The query is sent once for each text, so a small body could otherwise make a huge request.
	if size := int64(len(*body.Query)) * int64(len(texts)); size > c.conn.MaxPayload() && c.conn.IsConnected() {
		return nil, tooLarge.because("the query, once for each text, takes %d bytes, which is more than the broker's max_payload: send fewer texts", size)
	}
	worker, p := c.findEither("rerank", "classify")
	if p != nil {
		return nil, p
	}
	request := messages.Request{Texts: slices.Repeat([]string{*body.Query}, len(texts)), Pairs: texts, Options: options}
	scores, p := c.score(worker, request, body.RawScores)
	if p != nil {
		return nil, p
	}
	if labels := len(scores[0]); labels != 1 {
		return nil, wrongTask.because("%s has %d labels, and a reranker has one: use /predict", worker.Name, labels)
	}
	type rank struct {
		Index int     `json:"index"`
		Text  *string `json:"text,omitempty"`
		Score float32 `json:"score"`
	}
	ranks := make([]rank, len(texts))
	for i := range ranks {
		if ranks[i] = (rank{Index: i, Score: scores[i][0].Score}); body.ReturnText {
			ranks[i].Text = &texts[i]
		}
	}
	slices.SortStableFunc(ranks, func(a, b rank) int { return cmp.Compare(b.Score, a.Score) })
	return ranks, nil
}

func info(c *call) (any, *problem) {
	worker, p := c.find(c.PathValue("model"))
	if p != nil {
		return nil, p
	}
	model, p := c.describe(worker)
	if p != nil {
		return nil, p
	}
	byID, byLabel := object{}, object{}
	for id, label := range model.Labels {
		byID[strconv.Itoa(id)], byLabel[label] = label, id
	}
	labels := object{"id2label": byID, "label2id": byLabel}
	modelType := object{model.Task: labels}
	switch model.Task {
	case "embed":
		modelType = object{"embedding": object{"pooling": strings.Join(model.Pooling, ",")}}
	case "classify":
		modelType = object{"classifier": labels}
	case "rerank":
		modelType = object{"reranker": labels}
	}
	var version string
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	return object{
		"model_id": model.Model, "model_sha": orNull(model.Revision), "served_model_name": worker.Name, "model_type": modelType,
		"model_dtype":      strings.Replace(model.Precision, "fp", "float", 1),
		"max_input_length": model.MaxLength, "max_batch_tokens": model.SliceTokens, "max_batch_requests": nil,
		"max_concurrent_requests": min(c.MaxRequests, model.MaxRequests), "max_client_batch_size": c.MaxRows,
		"auto_truncate": true, "tokenization_workers": worker.Threads, "version": version, "sha": nil, "docker_label": nil,
	}, nil
}

// health needs no key, so it does not say what is served.
func health(c *call) *problem {
	if !c.conn.IsConnected() || len(matching(c.served(), c.PathValue("model"))) == 0 {
		return unavailable.because("unhealthy")
	}
	return nil
}
