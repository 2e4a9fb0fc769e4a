package workbook

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table/unpack"
)

// elementSize is about the memory that excelize takes for an XML element, beside its text.
const elementSize = 200

// archive is the zip file that a workbook is. excelize passes over damage in it without a word,
// and takes whatever memory a part needs, so each part is checked before excelize gets to it.
type archive struct {
	parts map[string]*zip.File
	size  int64
	meter unpack.Meter
	// sheets has the parts that hold rows, by the id that the workbook knows them by.
	sheets map[string]*zip.File
	// shared has the size of each string that cells can refer to.
	shared []int32
}

func partName(name string) string {
	return strings.ToLower(strings.TrimPrefix(path.Clean(strings.ReplaceAll(name, `\`, "/")), "/"))
}

func openArchive(data []byte, limit unpack.Limit) (*archive, error) {
	files, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	a := &archive{parts: map[string]*zip.File{}, sheets: map[string]*zip.File{}, size: int64(len(data)), meter: unpack.Meter{Limit: limit}}
	var cost costCounter
	for _, part := range files.File {
		a.parts[partName(part.Name)] = part
		if cost.total += int64(min(part.UncompressedSize64, maxUnpackedBytes+1)); cost.total > maxUnpackedBytes {
			return nil, fmt.Errorf("it unpacks to more than the limit of %d GB", maxUnpackedBytes>>30)
		}
	}
	most := limit.Scale(64<<20 + 100*a.size)
	for i := 0; i < len(files.File) && cost.total <= most; i++ {
		// Reading a part to its end checks its checksum. A sheet is never decoded whole.
		var into io.Writer = &cost
		if strings.HasPrefix(partName(files.File[i].Name), "xl/worksheets/") && path.Ext(files.File[i].Name) != ".rels" {
			into = io.Discard
		}
		if err := readPart(files.File[i], func(r io.Reader) error { _, err := io.Copy(into, r); return err }); err != nil {
			return nil, err
		}
	}
	if cost.total > most {
		return nil, unpack.Refuse(fmt.Sprintf("it unpacks to %d MB", cost.total>>20), most>>20, "MB for its size")
	}
	for name, part := range a.parts {
		if path.Ext(name) == ".rels" {
			err = cmp.Or(err, readPart(part, func(r io.Reader) error { return a.findSheets(r, path.Dir(path.Dir(name))) }))
		}
	}
	if part := a.parts["xl/sharedstrings.xml"]; part != nil && err == nil {
		err = readPart(part, a.measureStrings)
	}
	return a, err
}

// costCounter counts each element that starts.
type costCounter struct{ total int64 }

func (c *costCounter) Write(p []byte) (int, error) {
	c.total += elementSize * int64(bytes.Count(p, []byte("<"))-bytes.Count(p, []byte("</")))
	return len(p), nil
}

func readPart(part *zip.File, read func(io.Reader) error) error {
	content, err := part.Open()
	if err == nil {
		err = cmp.Or(read(content), content.Close())
	}
	if err != nil {
		return option.Errorf("%s: %w", part.Name, err)
	}
	return nil
}

func (a *archive) findSheets(r io.Reader, folder string) error {
	var list struct {
		Relationship []struct {
			ID     string `xml:"Id,attr"`
			Type   string `xml:",attr"`
			Target string `xml:",attr"`
		}
	}
	if err := a.newScanner(r).Decode(&list); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for _, link := range list.Relationship {
		if !strings.HasPrefix(link.Target, "/") {
			link.Target = folder + "/" + link.Target
		}
		if strings.HasSuffix(link.Type, "sheet") {
			a.sheets[link.ID] = a.parts[partName(link.Target)]
		}
	}
	return nil
}

func (a *archive) measureStrings(r io.Reader) error {
	for s := a.newScanner(r); ; {
		token, err := s.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if end, ok := token.(xml.EndElement); ok && end.Name.Local == "si" {
			a.shared, s.spent = append(a.shared, int32(s.spent)), 0
		}
	}
}
