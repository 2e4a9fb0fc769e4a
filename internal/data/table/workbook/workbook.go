// Package workbook reads the rows of an xlsx file's sheets as text.
package workbook

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/stoker/stoker/internal/data/table/cell"
	"github.com/stoker/stoker/internal/data/table/grid"
	"github.com/stoker/stoker/internal/data/table/unpack"
)

// A workbook is held in memory, packed.
const (
	maxPackedBytes   = 512 << 20
	maxUnpackedBytes = 4 << 30
)

// Book is an open xlsx file.
type Book struct {
	file    *excelize.File
	archive *archive
}

// Open reads all of r.
func Open(r io.Reader, limit unpack.Limit) (*Book, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxPackedBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxPackedBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MB for xlsx: save it as CSV", maxPackedBytes>>20)
	}
	var file *excelize.File
	archive, err := openArchive(data, limit)
	if errors.Is(err, unpack.ErrLimit) {
		return nil, err
	} else if err == nil {
		file, err = excelize.OpenReader(bytes.NewReader(data), excelize.Options{UnzipSizeLimit: maxUnpackedBytes})
	}
	if err == nil {
		if err = plainFormats(file); err != nil {
			err = errors.Join(err, file.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("it cannot be read as xlsx (%w): save it again as .xlsx with no password, or as CSV", err)
	}
	return &Book{file, archive}, nil
}

// Sheets lists the sheets that are not hidden.
func (b *Book) Sheets() (names []string) {
	for _, name := range b.file.GetSheetList() {
		if visible, err := b.file.GetSheetVisible(name); visible || err != nil {
			names = append(names, name)
		}
	}
	return names
}

// Close removes the temporary files that large sheets need.
func (b *Book) Close() error { return b.file.Close() }

// Sheet gives one sheet's rows. It reads them twice over, since excelize gives either the stored
// values, where a date is a number, or the formatted ones, where a number has at most 15 digits.
type Sheet struct {
	stored, shown *excelize.Rows
	number        int64
	// check stays a row ahead of them, since they read into the next row to see that one has ended.
	check   *scanner
	checked bool
	content io.Closer
}

// Sheet starts at a sheet's first row.
func (b *Book) Sheet(name string) (*Sheet, error) {
	var part *zip.File
	for _, sheet := range b.file.WorkBook.Sheets.Sheet {
		if sheet.Name == name {
			part = b.archive.sheets[sheet.ID]
		}
	}
	if part == nil {
		return nil, errors.New("the file lacks it, so it is damaged")
	}
	content, err := part.Open()
	if err != nil {
		return nil, err
	}
	s := &Sheet{check: b.archive.newScanner(content), content: content}
	if err = s.checkAhead(); err == nil {
		s.stored, err = b.file.Rows(name)
	}
	if err == nil {
		s.shown, err = b.file.Rows(name)
	}
	if err != nil {
		return nil, cmp.Or(err, s.Close())
	}
	return s, nil
}

func (s *Sheet) checkAhead() error {
	if s.checked {
		return nil
	}
	err := s.check.checkRow()
	if s.checked = errors.Is(err, io.EOF); s.checked {
		return nil
	} else if err != nil && !errors.Is(err, unpack.ErrLimit) {
		return fmt.Errorf("it is damaged (%w): repair the file in a spreadsheet program, or export it again", err)
	}
	return err
}

// Next returns the next row, as far as its last value, or io.EOF.
func (s *Sheet) Next() (grid.RawRow, error) {
	if err := s.checkAhead(); err != nil {
		return grid.RawRow{}, err
	}
	if !s.stored.Next() || !s.shown.Next() {
		if err := cmp.Or(s.stored.Error(), s.shown.Error()); err != nil || s.checked {
			return grid.RawRow{}, cmp.Or(err, io.EOF)
		}
		return grid.RawRow{}, fmt.Errorf("it is damaged: it has rows past its end, after row %d", s.number)
	}
	s.number++
	stored, storedErr := s.stored.Columns(excelize.Options{RawCellValue: true})
	shown, shownErr := s.shown.Columns()
	if err := cmp.Or(storedErr, shownErr); err != nil {
		return grid.RawRow{}, fmt.Errorf("row %d: %w", s.number, err)
	}
	row, size := grid.RawRow{Line: s.number, Cells: make([]cell.Value, len(stored))}, 0
	for i, text := range stored {
		if i < len(shown) && shown[i] != text {
			text = spell(text, shown[i])
		}
		row.Cells[i], size = cell.Value{Text: text, Kind: cell.Text}, size+len(text)
	}
	if size > cell.MaxRowBytes {
		return grid.RawRow{}, fmt.Errorf("row %d: %w", s.number, cell.ErrTooLarge)
	}
	// Rows and cells that the file leaves out take time too.
	return row, s.check.archive.meter.Add(int64(32+16*len(stored)), 0, s.check.archive.size)
}

// spell keeps what a format adds to a number, and undoes what it rounds away.
func spell(stored, shown string) string {
	number, err := strconv.ParseFloat(stored, 64)
	if err != nil {
		return stored
	}
	displayed, err := strconv.ParseFloat(shown, 64)
	switch {
	case shown != "" && (err != nil || (displayed == number && !strings.Contains(shown, "E"))):
		return shown
	case !strings.ContainsAny(stored, ".eE"):
		return stored
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

// Close frees the sheet.
func (s *Sheet) Close() error {
	err := s.content.Close()
	for _, rows := range []*excelize.Rows{s.stored, s.shown} {
		if rows != nil {
			err = errors.Join(err, rows.Close())
		}
	}
	return err
}
