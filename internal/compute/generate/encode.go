package generate

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

// encode runs the encoder, if the model has one, for rows that have just started.
func (l *Lane) encode(ctx context.Context, rows []*Row) error {
	if !l.Source {
		return l.see(ctx, slices.DeleteFunc(rows, func(r *Row) bool { return !r.seeing }))
	}
	slices.SortStableFunc(rows, func(a, b *Row) int { return len(b.IDs) - len(a.IDs) })
	for len(rows) > 0 {
		// Another run costs about as much as this much padding.
		size, padding, mostPadding := 0, 0, l.budget/32
		if l.profile.Packed {
			mostPadding = l.budget
		}
		for ; size < len(rows) && padding+len(rows[0].IDs)-len(rows[size].IDs) <= mostPadding; size++ {
			padding += len(rows[0].IDs) - len(rows[size].IDs)
		}
		inputs, bound := l.sourceInputs(rows[:size])
		if _, err := l.encoder.RunWith(ctx, inputs, bound); err != nil {
			return fmt.Errorf("running the model's encoder: %w", err)
		}
		rows = rows[size:]
	}
	return nil
}

// sourceInputs takes rows that begin with the longest.
func (l *Lane) sourceInputs(rows []*Row) (tensors, residents) {
	length, lengths := len(rows[0].IDs), make([]int, len(rows))
	ids, mask := make([]int32, len(rows)*length), make([]int32, len(rows)*length)
	for i, r := range rows {
		lengths[i] = len(r.IDs)
		for j, id := range r.IDs {
			ids[i*length+j], mask[i*length+j] = id, 1
		}
	}
	inputs := graph.Packing(lengths, length)
	inputs[graph.InputIDs], inputs[graph.AttentionMask] = messages.NewTensor(ids, len(rows), length), messages.NewTensor(mask, len(rows), length)
	slots, bound := l.store.forSources(rows)
	inputs[graph.Slots] = list(slots)
	return inputs, bound
}

// see runs the image encoder once, into features that stay on the device, and points the rows' image tokens at them.
// Several rows come only if their tiles do not affect each other.
func (l *Lane) see(ctx context.Context, rows []*Row) (err error) {
	if len(rows) == 0 {
		return nil
	}
	inputs := l.imageInputs(rows[0].Image)
	pixels := inputs[graph.PixelValues]
	pixels.Shape, pixels.Data = slices.Clone(pixels.Shape), slices.Clip(pixels.Data)
	for _, r := range rows[1:] {
		more := r.Image[graph.PixelValues]
		pixels.Shape[0], pixels.Data = pixels.Shape[0]+more.Shape[0], append(pixels.Data, more.Data...)
	}
	inputs[graph.PixelValues] = pixels

	tokens := 0
	for _, r := range slices.Backward(rows) {
		r.fed = slices.Clone(r.prompt)
		for i, id := range slices.Backward(r.prompt) {
			if id == l.ImageToken {
				tokens++
				r.fed[i] = int32(-tokens)
			}
		}
	}
	l.freeFeatures()
	if l.features, err = l.step.Allocate(graph.Features, false, tokens, l.Width); err != nil {
		return err
	}
	if _, err = l.encoder.RunWith(ctx, inputs, residents{graph.Output: l.features}); err == nil {
		return nil
	}
	// The runtime's own words for a tensor of the wrong size would tell a user nothing.
	if outputs, again := l.encoder.Run(ctx, inputs); again == nil && outputs[graph.Output].Shape[0] != tokens {
		return fmt.Errorf("the prompt has %d image tokens, and the model makes %d of its image", tokens, outputs[graph.Output].Shape[0])
	}
	return fmt.Errorf("running the model's image encoder: %w", err)
}

func (l *Lane) freeFeatures() {
	if l.features != nil {
		l.features.Free()
		l.features = nil
	}
}

func (m *Generator) imageInputs(image tensors) tensors {
	inputs := tensors{}
	for _, name := range m.encoderInputs {
		if tensor, ok := image[name]; ok {
			inputs[name] = tensor
		}
	}
	return inputs
}

// digests differ from one process to the next, so nobody can make two images collide.
var digests = maphash.MakeSeed()

func (m *Generator) digest(image tensors) uint64 {
	if image == nil {
		return 0
	}
	var hash maphash.Hash
	hash.SetSeed(digests)
	for _, name := range m.encoderInputs {
		fmt.Fprint(&hash, image[name].Shape)
		_, _ = hash.Write(image[name].Data) // a hash never fails
	}
	return hash.Sum64()
}
