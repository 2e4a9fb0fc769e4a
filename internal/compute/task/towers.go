package task

import (
	"context"

	"github.com/stoker/stoker/internal/compute/schedule"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

// embedEither is embed for CLIP and SigLIP, which have a tower for images and one for texts.
var embedEither = definition{
	name: "embed", head: graph.Embedding, only: hasTowers, suits: hasTowers, images: true,
	prepare: prepareEmbed, load: loadEither,
}

func hasTowers(m *config.Model) bool { return m.Config.Captions }

// loadTextTower loads the model as if it read only text.
func loadTextTower(ctx context.Context, p *Preparer, setup Config, open OpenFunc) (*pass, error) {
	text := *p
	text.pictures = nil
	loaded, _, err := onePass(bindEmbed)(ctx, &text, setup, open)
	if err != nil {
		return nil, err
	}
	return loaded.(*pass), nil
}

// either gives each slice to the tower that reads it.
type either struct{ images, texts *pass }

func loadEither(ctx context.Context, p *Preparer, setup Config, open OpenFunc) (computer, loadedGraph, error) {
	images, loaded, err := onePass(bindEmbed)(ctx, p, setup, open)
	if err != nil {
		return nil, loaded, err
	}
	texts, err := loadTextTower(ctx, p, setup, open)
	return &either{images.(*pass), texts}, loaded, err
}

func (e *either) columns(j *job) ([]messages.Column, error) { return e.images.columns(j) }

func (e *either) newRunner(p *Preparer) schedule.Runner {
	return newOnePass(p, e.texts.runner.packed, func(slice *messages.Batch) *pass {
		if slice.Inputs[0].Name == graph.InputIDs {
			return e.texts
		}
		return e.images
	})
}
