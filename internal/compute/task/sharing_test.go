package task_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/testenv/testdevice"
)

// A generation is a job for a tiny generator, and the texts that transformers gave.
type generation struct {
	name, model string
	job
	want []string
}

// generations has the first recorded case of each model, greedy and with beams.
func generations(t *testing.T) (all []generation) {
	relatives := []string{"flan-t5", "mt5", "t5-v4", "gemma3", "marian", "mbart", "mbart50", "m2m100", "nllb"} // they use the cache as another does
	for _, c := range slices.Concat(recordedCases(t, "generate"), recordedCases(t, "generate-families")) {
		g := generation{name: c.Model, model: c.Model, job: c.job}
		if c.Options.NumBeams > 1 {
			g.name += "-beams"
		}
		for _, row := range c.Rows {
			g.want = append(g.want, row.Output)
		}
		if len(c.Edits) == 0 && !slices.Contains(relatives, c.Model) && !slices.ContainsFunc(all, func(other generation) bool { return other.name == g.name }) {
			all = append(all, g)
		}
	}
	for _, model := range visionLanguageModels {
		j, rows := imageJob(t, model)
		g := generation{name: model, model: model, job: j}
		for _, row := range rows {
			g.want = append(g.want, row.Text)
		}
		all = append(all, g)
	}
	return all
}

func (g generation) twice() generation {
	g.texts, g.images, g.want = slices.Concat(g.texts, g.texts), slices.Concat(g.images, g.images), slices.Concat(g.want, g.want)
	return g
}

func (g generation) require(t *testing.T, l loaded, how string) {
	t.Helper()
	for i, got := range l.run(t, g.job) {
		if got.Error != "" || got.Values[0].Text != g.want[i] {
			t.Errorf("%s, row %d is %+v, want %q", how, i, got, g.want[i])
		}
	}
}

func testSharing(t *testing.T, all []generation, base setup) {
	for _, g := range all {
		t.Run(g.name, func(t *testing.T) {
			sized := func(bytes, ahead int) setup {
				return setup{source: g.model, device: base.device, precision: cmp.Or(base.precision, "fp32"), tune: func(p *device.Profile) {
					if p.CacheMemory, p.TokensAhead = bytes, ahead; base.tune != nil {
						base.tune(p)
					}
				}}
			}
			l := sized(4<<20, 64).load(t)
			m, alone := l.Generator(), g
			g.twice().require(t, l, "together, and each row twice")
			// A twin's last token is always computed. In a GPU's larger steps twins start together, and one does not wait to save fewer than 16 others.
			unshared := int64(len(g.want))
			if l.Profile().OffHost {
				unshared *= 16
			}
			// Only an encoder-decoder's tokens, and PaliGemma's, depend on those that follow them.
			if stats := m.Stats(); !m.Source && !m.PrefixPrompt && stats.Reused < max(stats.PromptTokens/4, stats.PromptTokens/2-unshared) {
				t.Errorf("a row was not shared with its twin: %+v", stats)
			}
			alone.budget = 1
			alone.require(t, l, "alone")

			// The smallest caches that hold the longest row, in which a row starts with no room for its output.
			batches, _ := l.batches(t, g.job)
			prompt, output := batch.Split(batches[0])[0].Size().Length, cmp.Or(g.MaxNewTokens, 256)
			least := (prompt+m.Block-1)/m.Block + max(1, g.NumBeams)*(2+output/m.Block)
			parts := 1
			if m.Attention == graph.Slotted { // each lane, and its twin for requests, has two shelves, and each shelf an empty slot
				lanes, _ := l.Profile().Parallel()
				parts, least = 4*lanes, max(2*((prompt+m.Block-1)/m.Block), (1+max(1, g.NumBeams))*(1+output/m.Block))
			}
			for blocks := least; l.Generator().Stats().Preemptions == 0; blocks++ {
				if blocks > least+12 {
					t.Fatal("no row was preempted")
				}
				l = sized(parts*blocks*m.Block*m.TokenBytes(), 0).load(t)
				if g.twice().require(t, l, "in a small cache"); parts > 1 && output <= m.Block {
					break // such a row never outgrows its slot
				}
			}
		})
	}
}

func TestSharingTheCacheChangesNoText(t *testing.T) { testSharing(t, generations(t), setup{}) }

func TestSharingOnGPU(t *testing.T) {
	testSharing(t, generations(t), setup{device: testdevice.GPU(t).Label})
}

// WebGPU's paged kernel takes the inputs that CUDA's does. It is right on the software driver only for short pieces.
func TestPagedAttentionOnGPU(t *testing.T) {
	gpu := testdevice.GPU(t)
	llama := slices.DeleteFunc(generations(t), func(g generation) bool { return g.name != "llama-generate" })
	// In the first row, transformers' two best logits are 0.02 apart, which is within fp16's rounding.
	llama[0].texts, llama[0].want = llama[0].texts[1:], llama[0].want[1:]
	testSharing(t, llama, setup{device: gpu.Label, precision: "fp16", tune: func(p *device.Profile) {
		p.Paging.Block = cmp.Or(p.Paging.Block, 16)
		p.GeneratorTokens = 24
	}})
}
