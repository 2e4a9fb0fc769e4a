package graph

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"

	"github.com/stoker/stoker/internal/model/weights"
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

// folder is a config.json and the weights beside it.
type folder struct {
	configJSON []byte
	config     config
	files      *weights.Files
}

func (m *model) open() {
	dirs := []string{m.Dir}
	for _, dense := range m.Dense {
		dirs = append(dirs, dense.Dir)
	}
	for i, dir := range dirs {
		data, err := os.ReadFile(filepath.Join(dir, "config.json"))
		check(err)
		c, err := parseConfig(data)
		check(err)
		if i == 0 {
			m.read(c)
		}
		files, err := weights.Open(dir, setting(c, "", "transformers_weights"))
		check(err)
		if m.folders = append(m.folders, folder{data, c, files}); i == 0 && m.Adapter != "" {
			check(files.Adapt(m.Adapter))
		}
	}
}

// read finds the part of the architecture that the head runs.
func (m *model) read(c config) {
	m.arch = architectureOf(c)
	name := setting(c, "", "model_type")
	switch {
	case m.Head == Generation && m.arch.generator == nil:
		fail(ErrUnsupported, "%s does not generate text", name)
	case m.Head == Generation:
		m.generator = m.arch.generator(c)
	case m.Caption && m.arch.caption == nil, m.arch.caption != nil && m.Head != Embedding:
		fail(ErrUnsupported, "%s is not built with that head", name)
	case m.arch.read != nil:
		m.encoder = m.arch.read(c)
	case m.arch.generator != nil:
		fail(ErrUnsupported, "%s is built for generating text only", name)
	}
}

func (m *model) close() {
	for _, f := range m.folders {
		f.files.Close()
	}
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
