package gateway

import (
	"slices"
	"strconv"
	"strings"

	"github.com/stoker/stoker/messages"
)

func info(c *call) (any, *problem) {
	worker, p := c.find(c.PathValue("model"))
	if p != nil {
		return nil, p
	}
	model, p := c.describe(worker)
	if p != nil {
		return nil, p
	}
	return object{
		"model_id": model.Model, "model_sha": orNull(model.Revision), "served_model_name": worker.Name, "model_type": modelType(model),
		"model_dtype": teiNames.Replace(model.Precision), "task": model.Task, "images": model.Images,
		"max_input_length": model.MaxLength, "max_batch_tokens": model.SliceTokens, "max_batch_requests": nil,
		"max_concurrent_requests": min(c.MaxRequests, model.MaxRequests), "max_client_batch_size": c.MaxRows,
		"auto_truncate": true, "tokenization_workers": worker.Threads, "version": c.version, "sha": nil, "docker_label": nil,
	}, nil
}

var teiNames = strings.NewReplacer("fp", "float", "bf16", "bfloat16", "lasttoken", "last_token")

// modelType goes by the task's own name where Text Embeddings Inference has none.
func modelType(model *messages.Description) object {
	byID, byLabel := object{}, object{}
	for id, label := range model.Labels {
		byID[strconv.Itoa(id)], byLabel[label] = label, id
	}
	labels := object{"id2label": byID, "label2id": byLabel}
	switch model.Task {
	case "embed":
		return object{"embedding": object{"pooling": teiNames.Replace(strings.Join(model.Pooling, ","))}}
	case "classify":
		return object{"classifier": labels}
	case "rerank":
		return object{"reranker": labels}
	case "ner":
		return object{"ner": labels}
	}
	return object{model.Task: object{}}
}

// health needs no key, so it does not say what is served.
func health(c *call) *problem {
	served, p := c.served()
	if served = matching(served, c.PathValue("model")); p != nil || len(served) == 0 {
		return unavailable.because("unhealthy")
	}
	var services []messages.Presence
	for _, model := range served {
		services = slices.Concat(services, c.roster.Present(messages.WorkerRole, model.Name), c.roster.Present(messages.PreprocessorRole, model.Name))
	}
	if c.bus.Limited() != nil || slices.ContainsFunc(services, func(s messages.Presence) bool { return s.Limit != "" }) {
		return unavailable.because("the broker's disk is full, or it is at another limit: `producer status` says more")
	}
	return nil
}
