package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

func (disk) create(_ context.Context, location, tempDir string) (Writer, error) {
	old, err := os.Stat(location)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return startFile(location, tempDir, 0o666, os.Rename)
	case err != nil:
		return nil, err
	case old.IsDir():
		return nil, at("write", location, errIsFolder)
	case !old.Mode().IsRegular():
		// Renaming would replace the pipe or device itself.
		f, err := os.OpenFile(location, os.O_WRONLY, 0)
		if err != nil {
			return nil, err
		}
		return &diskWriter{blocks: blocks{file: f}, location: location}, nil
	}
	if _, err := os.Readlink(location); err == nil {
		// The link stays, and its target may be on another file system than tempDir.
		if location, err = filepath.EvalSymlinks(location); err != nil {
			return nil, err
		}
		tempDir = ""
	}
	return startFile(location, tempDir, old.Mode().Perm(), os.Rename)
}

func (d disk) put(ctx context.Context, location string, data []byte, onlyNew bool) (err error) {
	var w Writer
	if onlyNew {
		w, err = startFile(location, "", 0o666, renameIfFree)
	} else {
		w, err = d.create(ctx, location, "")
	}
	if err != nil {
		return err
	}
	if onlyNew && len(data) >= blockBytes {
		data = data[writeDirect(w.(*diskWriter).file, data):]
	}
	_, _ = w.Write(data) // Commit reports a failed Write
	return w.Commit()
}

func renameIfFree(temp, location string) error {
	err := os.Link(temp, location)
	if err == nil {
		return os.Remove(temp)
	}
	// The name is taken, or this file system has no hard links. Claiming it tells which.
	claim, err := os.OpenFile(location, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(claim.Close(), os.Rename(temp, location))
}

type diskWriter struct {
	blocks
	location string
	publish  func(temp, location string) error // nil when writing in place
	err      error
}

func startFile(location, tempDir string, mode fs.FileMode, publish func(temp, location string) error) (Writer, error) {
	if tempDir == "" {
		tempDir = filepath.Dir(location)
	}
	for _, dir := range []string{filepath.Dir(location), tempDir} {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return nil, err
		}
	}
	w := &diskWriter{location: location, publish: publish}
	f, err := os.OpenFile(filepath.Join(tempDir, "."+rand.Text()+".partial"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, w.named(err)
	}
	w.file = f
	return w, nil
}

// named puts the name that the user knows in place of the temporary one.
func (w *diskWriter) named(err error) error {
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		return at("write", w.location, onPath.Err)
	}
	return err
}

func (w *diskWriter) Write(p []byte) (n int, err error) {
	switch {
	case w.err != nil:
		return 0, w.err
	case w.publish == nil:
		n, err = w.file.Write(p)
	default:
		n, err = w.blocks.Write(p)
	}
	w.err = w.named(err)
	return n, w.err
}

func (w *diskWriter) Commit() error {
	defer w.Abort()
	if w.err != nil {
		return w.err
	}
	if w.publish == nil {
		return w.file.Close()
	}
	if err := errors.Join(w.finish(), w.file.Sync(), w.file.Close()); err != nil {
		return w.named(err)
	}
	if err := w.publish(w.file.Name(), w.location); err != nil {
		return w.named(err)
	}
	// Syncing the folder makes the new name durable. Not every file system can.
	if dir, err := os.Open(filepath.Dir(w.location)); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

func (w *diskWriter) Abort() {
	w.err = errFinished
	_ = w.wait()
	_ = w.file.Close()
	if w.publish != nil {
		_ = os.Remove(w.file.Name())
	}
}
