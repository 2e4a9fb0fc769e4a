package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stoker/stoker/internal/data/bucket"
)

// contents is a journal's folder at one moment.
type contents struct {
	dir      string
	segments []bucket.Info
	next     int
	leases   []bucket.Info
	locked   bool
	state    State
}

// look lists the folder at a moment when it has no live lease.
func look(ctx context.Context, dir string) (contents, error) {
	for {
		c, err := listContents(ctx, dir)
		if err == nil {
			err = c.readState(ctx)
		}
		if err != nil || !slices.ContainsFunc(c.leases, mayBeLive) {
			return c, err
		}
		if err := outwait(ctx, c.leases); err != nil {
			return c, err
		}
	}
}

func listContents(ctx context.Context, dir string) (contents, error) {
	c := contents{dir: dir}
	files, err := bucket.List(ctx, dir)
	for _, file := range files {
		number, isSegment := strings.CutSuffix(file.Name, segmentSuffix)
		if n, err := strconv.Atoi(number); isSegment && err == nil {
			c.segments, c.next = append(c.segments, file), n+1
		} else if strings.HasSuffix(file.Name, leaseSuffix) {
			c.leases = append(c.leases, file)
		}
		c.locked = c.locked || file.Name == lockName
	}
	return c, err
}

func (c *contents) readState(ctx context.Context) error {
	for _, file := range slices.Backward(c.segments) {
		h, _, err := readSegment(ctx, file)
		if errors.Is(err, errDamaged) {
			continue
		}
		c.state = h.State
		c.state.Untidy = h.Finished != nil && (!h.Finished.Keep || len(c.segments) > 1 || len(c.leases) > 0 || c.locked)
		return err
	}
	return nil
}

func (c *contents) segment(number int) string {
	return bucket.Join(c.dir, fmt.Sprintf("%010d%s", number, segmentSuffix))
}

func (c *contents) explain(output string, err error) error {
	switch {
	case errors.Is(err, ErrHeld) && c.state.Producer != "":
		return fmt.Errorf("%s: %w (%s); wait for it, stop it, or choose another output", output, err, c.state.Producer)
	case errors.Is(err, ErrHeld):
		return fmt.Errorf("%s: %w; wait for it, stop it, or choose another output", output, err)
	case errors.Is(err, ErrNewerFormat):
		return fmt.Errorf("%s: %w, or delete %s to start again", output, err, c.dir)
	}
	return err
}
