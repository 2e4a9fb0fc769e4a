package graph

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
)

// version names the cache's folders. Raise it with any change to the graphs, or cached ones stay in use. It is no part
// of a fingerprint, since a job must resume on a release that only computes the same values faster.
const version = 9

// Build returns the graph for a request, from the cache if it is there. Any number of processes may call it at once.
func Build(ctx context.Context, req Request) (built Built, err error) {
	defer catch(&err)
	if req, err = req.resolved(); err != nil {
		return Built{}, err
	}
	m := &model{Request: req}
	defer m.close()
	m.open()
	// That kernel's weights are coarser, and a decoder's errors add up from token to token, unless a source holds it to its course.
	if m.arch.generator != nil && (m.Head != Generation || !m.generator.layout().Source) {
		m.Target.Int8Kernel = false
	}

	fingerprint := m.fingerprint(ctx)
	kernels := crc32.ChecksumIEEE(fmt.Append(nil, m.Target))
	dir := filepath.Join(m.CacheDir, "graphs", fmt.Sprintf("%s-%s-%08x-v%d", fingerprint, m.Target.Name, kernels, version))
	built = Built{Path: filepath.Join(dir, graphFile), Fingerprint: fingerprint, Precision: m.Precision}
	paths := []string{built.Path}
	var write func(context.Context, *weightsWriter) map[string][]byte
	switch {
	case m.Head == Generation:
		built.Decoder, built.EncoderInputs = m.decoder(), names(m.encoderInputs())
		built.Inputs, write = names(built.Decoder.stepInputs(m.Target)), m.writeGenerator
		if paths = append(paths, built.Beside(TopFile), built.Beside(CopyFile), built.Beside(PickFile), built.Beside(NucleusFile), built.Beside(MaskFile)); built.EncoderInputs != nil {
			paths = append(paths, built.Beside(EncoderFile))
		}
		if built.Decoder.Attention == Slotted {
			paths = append(paths, built.Beside(MoveFile))
		}
	case m.Caption:
		built.Inputs, write = names(m.inputs()), m.writeCaptionEncoder
	case m.encoder == nil:
		built.Inputs, write = names(m.arch.imageInputs), m.writeImageEncoder
	default:
		built.Inputs, write = names(m.inputs()), m.writeTextEncoder
	}
	cached(dir, paths, func(w *weightsWriter) map[string][]byte {
		graphs := write(ctx, w)
		if m.fingerprint(ctx) != fingerprint {
			check(fmt.Errorf("the weights in %s changed while they were read: try again once they are saved", m.Dir))
		}
		return graphs
	})
	return built, nil
}

// resolved fills in defaults, and drops what does not apply to the head.
func (r Request) resolved() (Request, error) {
	offered := r.Target.Precisions
	if r.Head == Generation {
		offered = slices.Concat(offered, r.Target.GeneratorPrecisions)
	}
	if r.Precision = cmp.Or(r.Precision, offered[0]); !slices.Contains(offered, r.Precision) {
		list := string(offered[0])
		for _, other := range offered[1 : len(offered)-1] {
			list += ", " + string(other)
		}
		return r, fmt.Errorf("%w: for this model on %s, --precision is %s or %s, not %s", ErrPrecision, r.Target.Title, list, offered[len(offered)-1], r.Precision)
	}
	switch r.Head {
	case Sequence, Token, Span, Generation:
		r.Pooling, r.Dense = Pooling{}, nil
	case Embedding:
	default:
		return r, fmt.Errorf("unknown head %q", r.Head)
	}
	return r, nil
}

func (m *model) fingerprint(ctx context.Context) string {
	hash := sha256.New()
	p := &m.Pixels // checkpoints hold the result, so this spelling is a stored format
	fmt.Fprintf(hash, "%s %s %t %s {%d %d %g %g %g}\n", m.Head, m.Pooling.Modes, m.Pooling.ExcludePrompt, m.Precision, p.Height, p.Width, p.Rescale, p.Mean, p.Std)
	if m.Verdict != nil || m.Caption {
		fmt.Fprintln(hash, m.Verdict, m.Caption)
	}
	for _, f := range m.folders {
		digest, err := f.files.Digest(ctx)
		check(err)
		fmt.Fprintf(hash, "%x %x\n", f.configJSON, digest)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
