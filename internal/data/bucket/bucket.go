// Package bucket opens a path, a gs:// URL and an s3:// URL the same way.
//
// A location is a plain string. What follows the bucket's name in a URL is the object's key exactly
// as written: nothing is percent-decoded, and there is no query or fragment.
//
// Errors name their location. One about a missing file matches fs.ErrNotExist; one about a missing
// bucket or an impossible URL matches fs.ErrInvalid. Requests that fail for a passing reason are
// retried. Every function is safe for concurrent use.
package bucket

import (
	"context"
	"errors"
	"io"
)

// ErrChanged means that a file is no longer the version that its Info describes.
var ErrChanged = errors.New("the file changed while it was in use; run again once nothing is writing to it")

// Info describes a file or a folder.
type Info struct {
	Location string
	// Name is slash-separated and relative to the folder that was listed, or to the part of a glob
	// before its first wildcard. From Stat it is the last element.
	Name string
	Size int64
	// Version changes whenever the content does: the generation on Google Cloud Storage, the ETag
	// on S3, the size and modification time on disk. It is empty for a folder, a pipe or a device.
	Version string
	IsDir   bool
}

// Reader reads one version of a file, and fails with ErrChanged rather than mix two.
// ReadAt is safe for concurrent use and does not move Read's position.
type Reader interface {
	io.Reader
	io.ReaderAt
	io.Closer
}

// Writer writes a file that appears whole or not at all. It is not safe for concurrent use.
type Writer interface {
	io.Writer
	// Commit gives the file its name, durably, replacing any file that has it. It fails if any Write did.
	Commit() error
	// Abort drops what was written. It does nothing after Commit, so it can be deferred.
	Abort()
}

// store is the disk or one bucket. Its methods take whole locations.
type store interface {
	stat(ctx context.Context, location string) (Info, error)
	// list gives, in any order, the entries of dir whose names start with prefix, hidden ones too.
	list(ctx context.Context, dir, prefix string) ([]Info, error)
	// walk gives, in any order, at least the files under dir that are not hidden.
	walk(ctx context.Context, dir string) ([]Info, error)
	open(ctx context.Context, file Info, offset int64) (Reader, error)
	create(ctx context.Context, location, tempDir string) (Writer, error)
	put(ctx context.Context, location string, data []byte, onlyNew bool) error
	remove(ctx context.Context, location string) error
}

func storeOf(ctx context.Context, location string) (store, error) {
	if !IsURL(location) {
		return disk{}, nil
	}
	return connect(ctx, location)
}

// Stat describes a file or folder. In a bucket, a folder exists while an object lies under it.
func Stat(ctx context.Context, location string) (Info, error) {
	s, err := storeOf(ctx, location)
	if err != nil {
		return Info{}, err
	}
	return s.stat(ctx, location)
}

// Open reads the version of a file that Stat, List, Walk or Expand saw, until ctx ends. A broken
// transfer is resumed. An object is read as stored, whatever its Content-Encoding.
func Open(ctx context.Context, file Info) (Reader, error) {
	return OpenAt(ctx, file, 0)
}

// OpenAt is Open with Read starting at offset.
func OpenAt(ctx context.Context, file Info, offset int64) (Reader, error) {
	if file.IsDir {
		return nil, at("read", file.Location, errIsFolder)
	}
	s, err := storeOf(ctx, file.Location)
	if err != nil {
		return nil, err
	}
	return s.open(ctx, file, offset)
}

// ReadFile reads a small file. If it is replaced meanwhile, the result is one whole version.
func ReadFile(ctx context.Context, location string) (data []byte, err error) {
	for range 5 {
		if data, err = readOnce(ctx, location); !errors.Is(err, ErrChanged) {
			break
		}
	}
	return data, err
}

func readOnce(ctx context.Context, location string) ([]byte, error) {
	file, err := Stat(ctx, location)
	if err != nil {
		return nil, err
	}
	r, err := Open(ctx, file)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// Create starts a file of any size, in bounded memory; ctx must last until Commit.
//
// On disk the bytes go to a hidden file in tempDir (by default the file's own folder),
// which must be on the same file system; a killed process leaves it there. Missing folders are
// made. A pipe or device is written in place. A bucket ignores tempDir.
func Create(ctx context.Context, location, tempDir string) (Writer, error) {
	s, err := storeOf(ctx, location)
	if err != nil {
		return nil, err
	}
	return s.create(ctx, location, tempDir)
}

// WriteFile writes or replaces a small file, whole and durably.
func WriteFile(ctx context.Context, location string, data []byte) error {
	return put(ctx, location, data, false)
}

// WriteNew is WriteFile for a name that must be free: of several callers exactly one succeeds, and
// the others get an error that matches fs.ErrExist.
func WriteNew(ctx context.Context, location string, data []byte) error {
	return put(ctx, location, data, true)
}

func put(ctx context.Context, location string, data []byte, onlyNew bool) error {
	s, err := storeOf(ctx, location)
	if err != nil {
		return err
	}
	return s.put(ctx, location, data, onlyNew)
}

// Remove deletes a file, or an empty folder on disk. One that is already gone is no error.
func Remove(ctx context.Context, location string) error {
	s, err := storeOf(ctx, location)
	if err != nil {
		return err
	}
	return ignoreMissing(s.remove(ctx, location))
}
