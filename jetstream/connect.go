package jetstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
)

var credentialsInURL = regexp.MustCompile(`[^/,]*@`)

// Connect opens a connection that reconnects for ever and buffers nothing meanwhile. While no
// server answers it says so and tries again, until ctx ends.
func Connect(ctx context.Context, url string, log *zap.Logger, options ...nats.Option) (*nats.Conn, error) {
	shown := credentialsInURL.ReplaceAllString(url, "")
	options = append([]nats.Option{
		nats.MaxReconnects(-1),
		nats.ReconnectBufSize(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.IgnoreAuthErrorAbort(),
		nats.PingInterval(5 * time.Second),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn("lost the broker; reconnecting", zap.Error(err))
			}
		}),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			log.Info("reconnected to the broker", zap.String("address", conn.ConnectedAddr()))
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			log.Warn("the broker reported an error", zap.Error(err))
		}),
	}, options...)

	noBroker := fmt.Errorf("no broker answers at %s: start one with `stoker up` or `nats-server -js`, or name another with --nats", shown)
	for attempt := 0; ; attempt++ {
		conn, err := nats.Connect(url, options...)
		var network *net.OpError
		switch {
		case err == nil:
			return conn, nil
		case errors.Is(err, nats.ErrAuthorization):
			return nil, fmt.Errorf("the broker at %s refused the credentials: give --user and --password, --token, --creds or --nkey", shown)
		case errors.Is(err, nats.ErrNoServers), errors.Is(err, io.EOF), errors.As(err, &network) && network.Op != "remote error":
		default:
			return nil, fmt.Errorf("cannot connect to the broker at %s: %s", shown, credentialsInURL.ReplaceAllString(err.Error(), ""))
		}
		if attempt%120 == 0 {
			log.Warn(noBroker.Error() + "; trying again")
		}
		if sleep(ctx, 250*time.Millisecond) != nil {
			return nil, noBroker
		}
	}
}
