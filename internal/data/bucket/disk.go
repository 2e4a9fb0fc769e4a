package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

type disk struct{}

func describe(location string, info fs.FileInfo) Info {
	described := Info{Location: location, Name: filepath.Base(location), IsDir: info.IsDir()}
	if info.Mode().IsRegular() {
		described.Size = info.Size()
		described.Version = fmt.Sprintf("%d-%d", info.Size(), info.ModTime().UnixNano())
	}
	return described
}

func (disk) stat(_ context.Context, location string) (Info, error) {
	info, err := os.Stat(location)
	if err != nil {
		return Info{}, err
	}
	return describe(location, info), nil
}

func (disk) list(_ context.Context, dir, prefix string) ([]Info, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, ignoreMissing(err)
	}
	var listed []Info
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		location := filepath.Join(dir, entry.Name())
		info, err := os.Stat(location)
		if err != nil {
			// A dangling link stays in the list, so that reading it fails aloud.
			info, err = os.Lstat(location)
		}
		if err == nil {
			listed = append(listed, describe(location, info))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return listed, nil
}

func (d disk) walk(ctx context.Context, dir string) ([]Info, error) {
	return d.walkBelow(ctx, Info{Location: dir}, nil)
}

// walkBelow follows links to folders, except those that lead back to one of the parents.
func (d disk) walkBelow(ctx context.Context, dir Info, parents []string) ([]Info, error) {
	if ctx.Err() != nil || slices.ContainsFunc(parents, func(p string) bool { return Same(p, dir.Location) }) {
		return nil, ctx.Err()
	}
	entries, err := d.list(ctx, dir.Location, "")
	if err != nil {
		return nil, err
	}
	var files []Info
	for _, entry := range visible(entries) {
		entry.Name = path.Join(dir.Name, entry.Name)
		below := []Info{entry}
		if entry.IsDir {
			if below, err = d.walkBelow(ctx, entry, append(parents, dir.Location)); err != nil {
				return nil, err
			}
		}
		files = append(files, below...)
	}
	return files, nil
}

func (disk) open(_ context.Context, file Info, offset int64) (Reader, error) {
	f, err := os.Open(file.Location)
	if err != nil {
		return nil, err
	}
	r := &diskReader{file: f, version: file.Version}
	if _, err = r.checked(0, nil); err == nil && offset > 0 {
		_, err = f.Seek(offset, io.SeekStart)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return r, nil
}

type diskReader struct {
	file    *os.File
	version string
}

func (r *diskReader) Read(p []byte) (int, error) { return r.checked(r.file.Read(p)) }

func (r *diskReader) ReadAt(p []byte, offset int64) (int, error) {
	return r.checked(r.file.ReadAt(p, offset))
}

func (r *diskReader) Close() error { return r.file.Close() }

// checked passes on the result of a read only if the file is still the same after it.
func (r *diskReader) checked(n int, readErr error) (int, error) {
	if r.version == "" {
		return n, readErr
	}
	info, err := r.file.Stat()
	if err != nil {
		return 0, err
	}
	if describe(r.file.Name(), info).Version != r.version {
		return 0, at("read", r.file.Name(), ErrChanged)
	}
	return n, readErr
}

func (disk) remove(_ context.Context, location string) error { return os.Remove(location) }
