package graph

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stoker/stoker/internal/checkpoint"
)

// version is part of every fingerprint. Raise it with any change to the graphs, or cached ones stay in use.
const version = 4

// Build returns the graph for a request, from the cache if it is there. Any number of processes may call it at once.
func Build(ctx context.Context, req Request) (built Built, err error) {
	defer catch(&err)
	if req, err = req.resolved(); err != nil {
		return Built{}, err
	}
	m := &model{Request: req}
	defer m.close()
	m.open()

	fingerprint := m.fingerprint(ctx)
	device := "cpu"
	if m.CUDA {
		device = "cuda"
	}
	path := cached(filepath.Join(m.CacheDir, "graphs", fingerprint+"-"+device), func(w *writer) []byte {
		graph := m.write(ctx, w)
		if m.fingerprint(ctx) != fingerprint {
			check(fmt.Errorf("the weights in %s changed while they were read: try again once they are saved", m.Dir))
		}
		return graph
	})
	return Built{Path: path, Fingerprint: fingerprint, Inputs: m.inputs(), Precision: m.Precision}, nil
}

// resolved fills in defaults, and drops what does not apply to the head.
func (r Request) resolved() (Request, error) {
	device, usual, other := "a CPU", FP32, Int8
	if r.CUDA {
		device, usual, other = "CUDA", FP16, FP32
	}
	if r.Precision = cmp.Or(r.Precision, usual); r.Precision != usual && r.Precision != other {
		return r, fmt.Errorf("%w: on %s, --precision is %s or %s, not %s", ErrPrecision, device, usual, other, r.Precision)
	}
	switch r.Head {
	case Sequence, Token:
		r.Pooling, r.Dense = Pooling{}, nil
	case Embedding:
		if len(r.Pooling.Modes) == 0 {
			return r, errors.New("an embedding graph needs a pooling mode")
		}
	default:
		return r, fmt.Errorf("unknown head %q", r.Head)
	}
	return r, nil
}

// folder is a config.json and the weights beside it.
type folder struct {
	configJSON []byte
	config     config
	checkpoint *checkpoint.Checkpoint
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
			m.arch = architectureOf(c)
			m.encoder = m.arch.read(c)
		}
		weights, err := checkpoint.Open(dir)
		check(err)
		m.folders = append(m.folders, folder{data, c, weights})
	}
}

func (m *model) close() {
	for _, f := range m.folders {
		f.checkpoint.Close()
	}
}

func (m *model) fingerprint(ctx context.Context) string {
	hash := sha256.New()
	fmt.Fprintln(hash, version, m.Head, m.Pooling.Modes, m.Pooling.ExcludePrompt, m.Precision)
	for _, f := range m.folders {
		digest, err := f.checkpoint.Digest(ctx)
		check(err)
		fmt.Fprintf(hash, "%x %x\n", f.configJSON, digest)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
