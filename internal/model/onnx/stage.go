package onnx

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Stage returns the path that the engine should load, and a fingerprint of the graph and its weights.
//
// The path is the file's own, unless it has external data and symbolic links are involved, as in the hub's cache.
// ONNX Runtime refuses data that lies outside the graph's folder, so then it is a copy under cacheDir.
func (f *File) Stage(cacheDir string) (path, fingerprint string, err error) {
	dir := filepath.Dir(f.Path)
	linked := false
	digest := sha256.New()
	for _, name := range append([]string{filepath.Base(f.Path)}, f.External...) {
		file := filepath.Join(dir, name)
		info, err := os.Lstat(file)
		if errors.Is(err, fs.ErrNotExist) {
			return "", "", fmt.Errorf("%s keeps its weights in %s, which is missing: copy it there too", f.Path, file)
		}
		if err == nil {
			err = copyTo(digest, file)
		}
		if err != nil {
			return "", "", err
		}
		linked = linked || info.Mode()&fs.ModeSymlink != 0
	}
	fingerprint = hex.EncodeToString(digest.Sum(nil))
	if !linked || len(f.External) == 0 {
		return f.Path, fingerprint, nil
	}
	staged := filepath.Join(cacheDir, "onnx", fingerprint)
	path = filepath.Join(staged, stagedName)
	if _, err := os.Stat(path); err != nil {
		if err := f.copyInto(staged); err != nil {
			return "", "", fmt.Errorf("copying %s into the cache: %w", f.Path, err)
		}
	}
	return path, fingerprint, nil
}

const stagedName = "staged.onnx"

// copyInto makes the folder appear whole. It copies, since a link would follow a later export over the same file.
func (f *File) copyInto(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	temp, err := os.MkdirTemp(filepath.Dir(dir), ".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	if err := errors.Join(os.Chmod(temp, 0o755), copyFile(filepath.Join(temp, stagedName), f.Path)); err != nil {
		return err
	}
	for _, name := range f.External {
		if err := copyFile(filepath.Join(temp, name), filepath.Join(filepath.Dir(f.Path), name)); err != nil {
			return err
		}
	}
	if err := os.Rename(temp, dir); !errors.Is(err, fs.ErrExist) { // Another process may have been first.
		return err
	}
	return nil
}

func copyFile(to, from string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	return errors.Join(copyTo(file, from), file.Sync(), file.Close())
}

func copyTo(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
