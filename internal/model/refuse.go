package model

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/stoker/stoker/internal/bucket"
	"github.com/stoker/stoker/internal/graph"
)

var exportTasks = map[graph.Head]string{
	graph.Embedding: "feature-extraction",
	graph.Sequence:  "text-classification",
	graph.Token:     "token-classification",
}

const ownLayers = "A model with layers of your own is exported from PyTorch, as docs/custom-head.md shows."

// Refuse is the error for a checkpoint that stoker cannot run: the reason, and how to get a graph that it can.
func (m *Model) Refuse(reason error) error {
	return fmt.Errorf("cannot run %s: %w\n%s", m.Source, reason, m.cure())
}

func (m *Model) cure() string {
	if graphs := m.graphs(); len(graphs) > 0 {
		return "To run a graph that comes with it, add --onnx and one of: " + strings.Join(graphs, ", ")
	}
	task, library, from := exportTasks[m.Config.Head], "transformers", m.Source
	switch {
	case m.Sentence.Unsupported != nil:
		task, library = exportTasks[graph.Embedding], "sentence_transformers"
	case strings.HasSuffix(m.Config.Class, "ForQuestionAnswering"):
		task = "question-answering"
	case task == "":
		return "Export it to ONNX, and name the file with --onnx. " + ownLayers
	}
	switch {
	case bucket.IsURL(from):
		from = "A_LOCAL_COPY"
	case m.Revision != "":
		from = fmt.Sprintf(`"$(hf download %s --revision %s --quiet)"`, shellWord(from), m.Commit)
	default:
		from = shellWord(from)
	}
	return fmt.Sprintf(`Export it to ONNX, then add --onnx exported/model.onnx:
    pip install 'optimum-onnx[onnxruntime]' sentence-transformers
    optimum-cli export onnx --model %s --library-name %s --task %s exported
%s`, from, library, task, ownLayers)
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
