package producer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"golang.org/x/sync/semaphore"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/fleet/journal"
	"github.com/stoker/stoker/messages"
)

// imagesAhead is how many rows' images are read at once, which hides a bucket's latency.
const imagesAhead = 64

var errImagesAway = errors.New("the images cannot be reached")

// imageReader reads the images of the rows that are about to be sent, and sends those in order.
type imageReader struct {
	run     *client.Run
	root    Root
	pending chan *pendingRow
	// room bounds the bytes that are read and not yet sent. Rows take theirs in order, each after
	// lastAdmitted of the one before, or later rows could hold what the first is waiting for.
	room         *semaphore.Weighted
	lastAdmitted chan struct{}
	reads        sync.WaitGroup
}

type pendingRow struct {
	client.Row
	// read is closed once the row has its image or its error. It is nil if the row needs no image.
	read chan struct{}
	held int64
	err  error
}

func newImageReader(run *client.Run, root Root) *imageReader {
	r := &imageReader{
		run: run, root: root, pending: make(chan *pendingRow, imagesAhead),
		room: semaphore.NewWeighted(messages.MaxImageBytes), lastAdmitted: make(chan struct{}),
	}
	close(r.lastAdmitted)
	return r
}

// add queues a row, and starts to read its image unless the row is skipped. One goroutine calls it.
func (r *imageReader) add(ctx context.Context, next client.Row, location string) error {
	p := &pendingRow{Row: next}
	if !next.Skip {
		turn, admitted := r.lastAdmitted, make(chan struct{})
		p.read, r.lastAdmitted = make(chan struct{}), admitted
		r.reads.Go(func() {
			defer close(p.read)
			admit := sync.OnceValue(func() error {
				defer close(admitted)
				<-turn
				return r.room.Acquire(ctx, p.held)
			})
			p.err = r.read(ctx, location, p, admit)
			_ = admit() // a row that failed still passes the turn on
		})
	}
	select {
	case r.pending <- p:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if next.Image != nil {
		<-p.read // an embedded image is in memory already, so the next row waits until it has room
	}
	return nil
}

func (r *imageReader) find(ctx context.Context, location string) (file bucket.Info, err error) {
	for _, spelling := range spellings(location) {
		if err := r.root.check(spelling); err != nil {
			return file, refusedImage{err}
		}
		if file, err = bucket.Stat(ctx, cleanKey(spelling)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return file, err
}

func (r *imageReader) read(ctx context.Context, location string, p *pendingRow, admit func() error) error {
	if p.Image != nil {
		p.held = min(int64(len(p.Image)), messages.MaxImageBytes)
		return admit()
	}
	file, err := r.find(ctx, location)
	switch {
	case err != nil:
		return err
	case file.IsDir:
		return refusedImage{fmt.Errorf("%s is a folder", location)}
	case file.Version == "":
		return refusedImage{fmt.Errorf("%s is a pipe or a device", location)}
	case file.Size == 0:
		return refusedImage{fmt.Errorf("%s is empty (0 bytes)", location)}
	case file.Size > messages.MaxImageBytes:
		return refusedImage{fmt.Errorf("%s has %d bytes, and the limit is %d MB: save it smaller", location, file.Size, messages.MaxImageBytes>>20)}
	}
	p.held = file.Size
	if err := admit(); err != nil {
		return err
	}
	content, err := bucket.Open(ctx, file)
	if err != nil {
		return err
	}
	defer content.Close()
	p.Image = make([]byte, file.Size)
	_, err = io.ReadFull(content, p.Image)
	return err
}

type refusedImage struct{ error }

// isRowsFault tells an error of one file from one of the bucket, the mount or this process, which
// would fail every row for as long as it lasted.
func isRowsFault(err error) bool {
	return errors.As(err, new(refusedImage)) || isAny(err,
		fs.ErrNotExist, fs.ErrPermission, fs.ErrInvalid, bucket.ErrChanged, io.ErrUnexpectedEOF,
		syscall.ENOTDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL)
}

// sendAll sends the queued rows until close is called, or ctx ends.
func (r *imageReader) sendAll(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case p, more := <-r.pending:
			if !more {
				r.run.CloseSend()
				return nil
			}
			if err := r.send(ctx, p); err != nil {
				return err
			}
		}
	}
}

func (r *imageReader) send(ctx context.Context, p *pendingRow) error {
	if p.read == nil {
		return r.run.Send(ctx, p.Row)
	}
	switch <-p.read; {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case p.err == nil:
	case isRowsFault(p.err):
		p.Data.(*row).known = &journal.Entry{Outcome: messages.Outcome{Error: fmt.Sprintf("cannot read the image: %.1000s", p.err)}}
		p.Skip, p.Image = true, nil
	default:
		return fmt.Errorf("%w: %w", errImagesAway, p.err)
	}
	defer r.room.Release(p.held)
	if err := settle(&p.Row); err != nil {
		return err
	}
	return r.run.Send(ctx, p.Row)
}

func (r *imageReader) close() { close(r.pending) }
