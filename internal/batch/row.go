// Package batch sorts prepared rows by length, pads them into batches, and slices those again.
package batch

import "github.com/stoker/stoker/messages"

// Parts says what every row of a job has.
type Parts = messages.Parts

// Source is one input row, before a task has prepared it.
type Source struct {
	Text, Pair string
	// Image is a file as it was read.
	Image []byte
}

// SourceAt picks a row from the lists of a chunk or a request, some of which may be empty.
func SourceAt(i int, texts, pairs []string, images [][]byte) (s Source) {
	if len(texts) > 0 {
		s.Text = texts[i]
	}
	if len(pairs) > 0 {
		s.Pair = pairs[i]
	}
	if len(images) > 0 {
		s.Image = images[i]
	}
	return s
}

// Row is one input row as a task prepared it. All rows of a job have the same sequences and arrays
// in the same order, and at least one of either. The first sequence's length is the row's length.
type Row struct {
	Sequences []Sequence
	Arrays    []Array
	// Load is the positions that the row costs beyond its tokens, such as a vision tower's patches.
	Load int
	// Extra is for the task's other half, on the worker.
	Extra     []byte
	Truncated bool
}

// Sequence is a row's part of one model input: one window, or several for a long text.
type Sequence struct {
	Name    string
	Windows [][]int32
}

// Array is a row's part of an input that is never padded, such as an image's tiles. Rows are joined
// along the first axis, so their type and other axes must be equal.
type Array struct {
	Name   string
	Tensor messages.Tensor
}
