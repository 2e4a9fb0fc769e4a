package table

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/data/table/cell"
	"github.com/stoker/stoker/internal/data/table/grid"
	"github.com/stoker/stoker/internal/data/table/textio"
	"github.com/stoker/stoker/internal/data/table/unpack"
)

// ReadOptions say how to read one input.
type ReadOptions struct {
	// Name stands for the input in a [Writer]'s messages about joining. A Reader's own errors
	// leave it to the caller to name the file.
	Name string
	// Format's compression is not needed: the first bytes show it.
	Format Format
	// Encoding is that of a text without a byte-order mark. The default is UTF-8.
	Encoding string
	// Wanted lists the columns that the job reads, which helps to find the header row. As in
	// [Layout.Column], the empty name means the default column, and so does an empty list.
	Wanted []string
	// Separator is one character, or "tab". By default it is worked out.
	Separator string
	// Pipe says that rows may arrive slowly, so opening waits for no more than a header and a row.
	Pipe bool
	// Escape is "quote" or "backslash": what comes before a quote inside quotes. By default it is worked out.
	Escape string
	// RawCells keeps the formula guard's apostrophes in an output of ours that is read again.
	RawCells bool
	// Partitions are further columns, with one value for all rows.
	Partitions []Partition
	// Limit bounds what a small file may unpack to.
	Limit unpack.Limit
	// FirstReading gives the rows that stoker's first release gave, for a job that it began: with no
	// partitions, pandas' orients, backslash escapes or embedded images, and with the guard's apostrophes.
	FirstReading bool
	// Transient says that records are dropped in about the order they were read, so that they can share memory.
	Transient bool
}

// Check refuses an unknown encoding or an impossible separator, before any file is opened.
func (o ReadOptions) Check() error {
	if _, err := o.separator(); err != nil || o.Encoding == "" {
		return err
	}
	_, err := textio.Decoder(o.Encoding)
	return err
}

func (o ReadOptions) separator() (byte, error) {
	switch s := o.Separator; {
	case s == "":
		return 0, nil
	case strings.EqualFold(s, "tab") || s == `\t`:
		return '\t', nil
	case len(s) == 1 && s[0] < 0x80 && !strings.ContainsAny(s, "\"\r\n\x00"):
		return s[0], nil
	}
	return 0, fmt.Errorf(`the separator %q cannot be used: give one ASCII character other than a quote, or "tab"`, o.Separator)
}

// wanted lists the columns that the file itself must have.
func (o ReadOptions) wanted() []string {
	if len(o.Wanted) == 0 {
		return []string{""}
	}
	return slices.DeleteFunc(slices.Clone(o.Wanted), func(name string) bool {
		return slices.ContainsFunc(o.Partitions, func(p Partition) bool { return cell.SameName(p.Name, cmp.Or(name, grid.DefaultColumn)) })
	})
}

// Reader gives an input's rows in order. It is for one goroutine at a time, and starts none.
type Reader struct {
	layout *Layout
	notes  []string
	// ahead holds the records that opening had to read.
	ahead   []*Record
	next    func() (*Record, error)
	err     error
	closers []io.Closer
	// packed is nil unless the input is compressed.
	packed *unpacked
	// headers adds the partitions, if there are any.
	headers perHeader[*header]
	// rows is how many there are, if the file says.
	rows  int64
	heavy bool
}

// Open reads as far as the header. Parquet is first copied to a temporary file, which [OpenAt]
// avoids. The caller closes r, after the Reader.
func Open(r io.Reader, opts ReadOptions) (*Reader, error) {
	return open(opts, func(reader *Reader, opts ReadOptions) error {
		plain, err := decompress(r, opts.Limit)
		if err != nil {
			return err
		}
		reader.closers = append(reader.closers, plain)
		if reader.packed, _ = plain.(*unpacked); reader.packed != nil && (opts.Format.Kind == Parquet || opts.Format.Kind == XLSX) {
			reader.packed.inRow = math.MinInt64
		}
		switch opts.Format.Kind {
		case Parquet:
			return reader.spoolParquet(plain, opts.Limit)
		case XLSX:
			return reader.openWorkbook(plain, opts)
		}
		text, err := textio.Open(plain, opts.Encoding)
		if err != nil {
			return err
		}
		switch opts.Format.Kind {
		case CSV, TSV:
			return reader.openDelimited(text, opts)
		case JSONLines, JSONArray:
			return reader.openJSON(text, opts)
		case Lines:
			return reader.openLines(text)
		}
		return fmt.Errorf("the format %q is not known: use %s", opts.Format, knownFormats)
	})
}

// OpenAt is [Open] for an input that can be read at any offset.
func OpenAt(r io.ReaderAt, size int64, opts ReadOptions) (*Reader, error) {
	if !opts.Format.RandomAccess() {
		return Open(io.NewSectionReader(r, 0, size), opts)
	}
	return open(opts, func(reader *Reader, opts ReadOptions) error { return reader.openParquet(r, size, opts.Limit) })
}

func open(opts ReadOptions, start func(*Reader, ReadOptions) error) (*Reader, error) {
	if err := opts.Check(); err != nil {
		return nil, err
	}
	if opts.FirstReading {
		opts.Partitions, opts.Escape, opts.RawCells = nil, cmp.Or(opts.Escape, string(grid.Doubled)), true
	}
	reader := new(Reader)
	if err := start(reader, opts); err != nil {
		_ = reader.Close()
		return nil, err
	}
	reader.layout.name = opts.Name
	reader.addPartitions(opts.Partitions)
	return reader, nil
}

// Layout is the input's columns.
func (r *Reader) Layout() *Layout { return r.layout }

// Notes tell what opening left out, such as a title above the header. They are for the log.
func (r *Reader) Notes() []string { return r.notes }

// Rows is how many rows the input says that it has, or 0. Of files, only Parquet does.
func (r *Reader) Rows() int64 { return r.rows }

// Heavy reports whether opening has shown the input to take much memory, so that it is best not read twice at once.
func (r *Reader) Heavy() bool { return r.heavy || (r.packed != nil && r.packed.heavy) }

// Next returns the next row, or io.EOF. A malformed row is a record with an [Record.Err]. An error
// here means that the rest of the input cannot be read, and is returned from then on.
func (r *Reader) Next() (rec *Record, _ error) {
	if len(r.ahead) > 0 {
		rec, r.ahead[0], r.ahead = r.ahead[0], nil, r.ahead[1:]
	} else if r.err != nil {
		return nil, r.err
	} else if rec, r.err = r.next(); r.err != nil {
		return nil, r.err
	}
	if r.headers.derive != nil {
		rec.header, _ = r.headers.get(rec)
	}
	return rec, nil
}

// Survey uses up a Reader that has given no rows yet, to learn every key and type of a JSON input
// before it is opened again for the job. JSON Lines output needs only to know which names clash,
// so for that it stops after 256 MB. The layout is for a [Writer] of the given format.
func (r *Reader) Survey(output Format) (*Layout, error) {
	if !r.layout.partial || output.Kind == NPY {
		return r.layout, nil
	}
	layout := newJSONLayout(r.layout.name)
	layout.partial = false
	partitions := r.layout.keys[r.layout.own():]
	for size := 0; output.Kind != JSONLines || size < 4*cell.MaxRowBytes; {
		rec, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = layout.observe(rec)
		}
		if err != nil {
			return nil, err
		}
		size += rec.Size()
	}
	// The partitions stay last, behind the keys that late rows brought.
	layout.keys = append(slices.DeleteFunc(layout.keys, func(key string) bool { return slices.Contains(partitions, key) }), partitions...)
	layout.names, layout.partitions = layout.keys, r.layout.partitions
	return layout, nil
}

// Close frees what the Reader holds. Its records stay valid.
func (r *Reader) Close() (err error) {
	for _, closer := range r.closers {
		err = errors.Join(err, closer.Close())
	}
	r.closers = nil
	return err
}
