package cli

import (
	"errors"
	"time"

	"github.com/alecthomas/kong"
	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/fleet/service"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/jetstream"
)

// Service are the flags of a long-running service.
type Service struct {
	Streams
	AckWait time.Duration `group:"Broker" placeholder:"DURATION" help:"How long a silent service keeps its work before another gets it (default: 30s)."`
	Metrics string        `group:"Monitoring" placeholder:"ADDR" help:"Serve /metrics, /healthz and /readyz on this address, such as :9090."`
	Pprof   bool          `group:"Monitoring" help:"Also serve /debug/pprof there."`
}

// Validate is called once the flags are parsed.
func (s *Service) Validate(*kong.Context) error {
	if s.AckWait != 0 && s.AckWait < 100*time.Millisecond {
		return errors.New("--ack-wait must be at least 100ms")
	}
	if s.Pprof && s.Metrics == "" {
		return errors.New("--pprof needs --metrics, which gives the address")
	}
	return nil
}

// Monitor starts first, so that a probe gets an answer while the model loads.
func (s *Service) Monitor(name string) (monitor *service.Monitor, stop func(), err error) {
	monitor = service.NewMonitor(name)
	if s.Metrics == "" {
		return monitor, func() {}, nil
	}
	stop, err = monitor.Listen(s.Metrics, s.Pprof)
	return monitor, stop, err
}

// Bus makes streams as the flags say.
func (s *Service) Bus(conn *nats.Conn, log *zap.Logger) (*jetstream.Bus, error) {
	return jetstream.New(conn, jetstream.Config{
		Replicas: s.Replicas, AckWait: s.AckWait, AbandonAfter: s.AbandonAfter, OutwaitLimits: true, Logger: log,
	})
}

// Env puts a loaded model on the bus.
func (s *Service) Env(p *Program, conn *nats.Conn, name string, m *config.Model, monitor *service.Monitor) (*service.Env, error) {
	bus, err := s.Bus(conn, p.Logger)
	return &service.Env{Bus: bus, Name: name, Source: m.Source, Revision: m.Revision, Commit: m.Commit, Monitor: monitor, Logger: p.Logger}, err
}
