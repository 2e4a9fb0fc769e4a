package cli

import (
	"context"
	"runtime"

	"github.com/stoker/stoker/internal/compute/task"
	"github.com/stoker/stoker/internal/fleet/service"
	"github.com/stoker/stoker/internal/model/config"
)

// Announced is a service that has been announced.
type Announced interface {
	Run(ctx context.Context) error
}

// Role are the flags of a program that is one service on a broker elsewhere.
type Role struct {
	Common
	ModelFlags
	NATS
	Service
}

// Serve takes a role through its life. Load prepares the model before the broker is needed, and
// returns the function that then starts the service.
func (r *Role) Serve(p *Program, role string, weights bool, load func(*config.Model, task.Config) (func(*service.Env) (Announced, error), error)) (err error) {
	defer func() {
		// Being stopped is no failure, at whichever step.
		if p.Context.Err() != nil {
			err = nil
		}
	}()
	// A service keeps so little that the collector would run every few messages. It counts this, which is never resident.
	defer runtime.KeepAlive(make([]byte, 64<<20))
	if err := r.Resolve(); err != nil {
		return err
	}
	monitor, stop, err := r.Monitor(r.Name)
	if err != nil {
		return err
	}
	defer stop()
	m, setup, err := r.Open(p, weights)
	if err != nil {
		return err
	}
	start, err := load(m, setup)
	if err != nil {
		return err
	}
	conn, err := r.Connect(p, role, 0)
	if err != nil {
		return err
	}
	defer conn.Close()
	env, err := r.Env(p, conn, r.Name, m, monitor)
	if err != nil {
		return err
	}
	runner, err := start(env)
	if err != nil {
		return err
	}
	monitor.SetReady(conn, env.Bus)
	p.Logger.Info(role + " is serving " + r.Name)
	return runner.Run(p.Context)
}
