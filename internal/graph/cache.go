package graph

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	graphFile   = "model.onnx"
	weightsFile = "weights.bin"
	draftPrefix = ".draft-"
)

// cached returns the path of the graph in dir, calling write if it is not there. Files are written in a draft folder
// and renamed, the graph last. Processes that race write the same bytes, so it does not matter which one wins.
func cached(dir string, write func(*writer) []byte) string {
	path := filepath.Join(dir, graphFile)
	if exists(path) && exists(filepath.Join(dir, weightsFile)) {
		return path
	}
	root := filepath.Dir(dir)
	checkCache := func(err error) {
		if err != nil {
			check(fmt.Errorf("cannot write the model's graph to the cache: %w", err))
		}
	}
	checkCache(os.MkdirAll(root, 0o777))
	removeAbandonedDrafts(root)
	draft, err := os.MkdirTemp(root, draftPrefix)
	checkCache(err)
	defer os.RemoveAll(draft)

	create := func(name string, fill func(*bufio.Writer)) {
		f, err := os.Create(filepath.Join(draft, name))
		checkCache(err)
		defer f.Close()
		buffered := bufio.NewWriter(f)
		fill(buffered)
		checkCache(buffered.Flush())
		checkCache(f.Sync())
	}
	var graph []byte
	create(weightsFile, func(w *bufio.Writer) { graph = write(&writer{data: w}) })
	create(graphFile, func(w *bufio.Writer) { _, _ = w.Write(graph) })

	checkCache(os.MkdirAll(dir, 0o777))
	for _, name := range []string{weightsFile, graphFile} {
		checkCache(os.Rename(filepath.Join(draft, name), filepath.Join(dir, name)))
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// removeAbandonedDrafts frees the space that killed processes left. Failing to is no reason to stop.
func removeAbandonedDrafts(root string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && strings.HasPrefix(entry.Name(), draftPrefix) && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.RemoveAll(filepath.Join(root, entry.Name()))
		}
	}
}
