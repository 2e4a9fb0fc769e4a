package service

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// Meter counts the work of a preprocessor or of one replica. It is safe for concurrent use.
type Meter struct {
	rows, rowErrors, messages, tokens, padding atomic.Int64

	// cores is the number of tasks at once that it takes to be fully busy.
	cores   int
	started time.Time

	mu     sync.Mutex
	active int
	since  time.Time
	busy   time.Duration
	// each is the busy time that one task would have had, had it been active all along.
	each time.Duration
}

// NewMeter adds a meter's metrics to the monitor.
func (m *Monitor) NewMeter(labels prometheus.Labels, cores int) *Meter {
	meter := &Meter{cores: cores, started: time.Now()}
	m.Counter("rows_total", "Rows finished, failed ones included.", labels, count(&meter.rows))
	m.Counter("row_errors_total", "Rows that failed.", labels, count(&meter.rowErrors))
	m.Counter("messages_total", "Chunks, batches or requests finished.", labels, count(&meter.messages))
	m.Counter("tokens_total", "Tokens, without padding.", labels, count(&meter.tokens))
	m.Counter("padding_tokens_total", "Padding, in batches as published or in slices as run.", labels, count(&meter.padding))
	m.Counter("compute_seconds_total", "Time spent computing, as a share of the whole device.", labels,
		func() float64 { return meter.Totals().Busy.Seconds() })
	m.Counter("wait_seconds_total", "Time spent waiting, as a share of the whole device.", labels,
		func() float64 { return meter.idle().Seconds() })
	return meter
}

// Count adds a finished message.
func (m *Meter) Count(rows, failed int, cost messages.Cost) {
	m.messages.Add(1)
	m.rows.Add(int64(rows))
	m.rowErrors.Add(int64(failed))
	m.tokens.Add(cost.Tokens)
	m.padding.Add(cost.Padding)
}

// Begin starts a task. Its end returns the task's share of the time that the device was busy.
func (m *Meter) Begin() (end func() time.Duration) {
	began := m.advance(+1)
	return func() time.Duration { return m.advance(-1) - began }
}

func (m *Meter) advance(change int) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.active > 0 {
		share := now.Sub(m.since) / time.Duration(max(m.active, m.cores))
		m.each += share
		m.busy += share * time.Duration(m.active)
	}
	m.since, m.active = now, m.active+change
	return m.each
}

func (m *Meter) idle() time.Duration {
	m.advance(0)
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.since.Sub(m.started) - m.busy
}

// Totals is what the meter's owner announces.
func (m *Meter) Totals() jetstream.Totals {
	m.advance(0)
	m.mu.Lock()
	defer m.mu.Unlock()
	return jetstream.Totals{Rows: m.rows.Load(), Messages: m.messages.Load(), Busy: m.busy}
}
