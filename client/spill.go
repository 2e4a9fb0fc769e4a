package client

import (
	"fmt"
	"os"
	"slices"
)

const spillFileBytes = 64 << 20

// spill keeps results that wait for an earlier row in nameless temporary files, each of which is
// closed when its last result is taken.
type spill struct{ files []*spillFile }

type spillFile struct {
	*os.File
	size    int64
	results int
}

type spilledResult struct {
	file   *spillFile
	offset int64
	length int
}

func (s *spill) write(encoded []byte) (_ *spilledResult, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot set results aside on disk: %w; free some space, or point TMPDIR elsewhere", err)
		}
	}()
	if len(s.files) == 0 || s.files[len(s.files)-1].size > spillFileBytes {
		file, err := os.CreateTemp("", "stoker-results-")
		if err != nil {
			return nil, err
		}
		s.files = append(s.files, &spillFile{File: file})
		if err := os.Remove(file.Name()); err != nil {
			return nil, err
		}
	}
	file := s.files[len(s.files)-1]
	result := &spilledResult{file, file.size, len(encoded)}
	if _, err := file.WriteAt(encoded, file.size); err != nil {
		return nil, err
	}
	file.size += int64(len(encoded))
	file.results++
	return result, nil
}

func (s *spill) take(result *spilledResult) ([]byte, error) {
	encoded := make([]byte, result.length)
	_, err := result.file.ReadAt(encoded, result.offset)
	if result.file.results--; result.file.results == 0 {
		result.file.Close()
		s.files = slices.DeleteFunc(s.files, func(f *spillFile) bool { return f == result.file })
	}
	return encoded, err
}

func (s *spill) close() {
	for _, file := range s.files {
		file.Close()
	}
	s.files = nil
}
