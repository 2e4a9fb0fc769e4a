package workbook

import (
	"bufio"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"golang.org/x/net/html/charset"

	"github.com/stoker/stoker/internal/data/table/cell"
	"github.com/stoker/stoker/internal/data/table/unpack"
)

// scanner reads XML strictly, and refuses a row or a string that would take too much memory.
type scanner struct {
	*xml.Decoder
	archive *archive
	source  *bufio.Reader
	// spent is the cost of the row or string so far.
	spent, most int64
	lastRow     int
}

func (a *archive) newScanner(r io.Reader) *scanner {
	s := &scanner{archive: a, source: bufio.NewReader(r), most: a.meter.Limit.MaxRow(a.size)}
	s.Decoder = xml.NewDecoder(s)
	s.CharsetReader = charset.NewReaderLabel
	return s
}

func (s *scanner) spend(cost int64) error {
	if s.spent += cost; s.spent > s.most {
		return unpack.RefuseRow(s.most)
	}
	return nil
}

func (s *scanner) Read(p []byte) (int, error) {
	n, err := s.source.Read(p)
	return n, cmp.Or(s.spend(int64(n)), err)
}

// ReadByte keeps the decoder from reading ahead, so that each byte counts toward its own row.
func (s *scanner) ReadByte() (byte, error) {
	if err := s.spend(1); err != nil {
		return 0, err
	}
	return s.source.ReadByte()
}

// checkRow reads to the end of a sheet's next row, or returns io.EOF at the end of the sheet.
func (s *scanner) checkRow() error {
	s.spent = 0
	for isShared := false; ; {
		token, err := s.Token()
		if errors.Is(err, io.EOF) && s.InputOffset() == 0 {
			return errors.New("its part of the file is empty")
		}
		switch token := token.(type) {
		case xml.EndElement:
			if token.Name.Local == "row" {
				return s.archive.meter.Add(s.spent, 1, s.archive.size)
			}
		case xml.StartElement:
			switch err = s.spend(elementSize); {
			case err != nil:
			case token.Name.Local == "row":
				err = s.checkOrder(attribute(token, "r"))
			case token.Name.Local == "c":
				isShared = attribute(token, "t") == "s"
			case token.Name.Local == "v" && isShared:
				err = s.checkShared(&token)
			}
		}
		if err != nil {
			return err
		}
	}
}

func attribute(element xml.StartElement, name string) string {
	for _, a := range element.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

// checkOrder refuses a row that excelize would merge with the one before.
func (s *scanner) checkOrder(number string) error {
	before := s.lastRow
	if s.lastRow, _ = strconv.Atoi(number); s.lastRow == 0 {
		s.lastRow = before + 1
	}
	if s.lastRow <= before {
		return fmt.Errorf("row %d follows row %d", s.lastRow, before)
	}
	return nil
}

func (s *scanner) checkShared(start *xml.StartElement) error {
	var text string
	if err := s.DecodeElement(&text, start); err != nil || text == "" {
		return err
	}
	index, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || index < 0 || index >= len(s.archive.shared) {
		return fmt.Errorf("row %d has the string %s, which the workbook lacks", s.lastRow, cell.Excerpt(text))
	}
	return s.spend(int64(s.archive.shared[index]))
}
