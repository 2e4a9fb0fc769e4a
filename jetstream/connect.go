package jetstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	neturl "net/url"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/fleet/backoff"
)

var credentialsInURL = regexp.MustCompile(`[^/,]*@`)

// withoutCredentials is a list of servers as a log may show it. It refuses a list in which a comma,
// slash or the like cuts a secret in two, since part of it would be taken for a host.
func withoutCredentials(servers string) (string, error) {
	for server := range strings.SplitSeq(servers[:strings.LastIndex(servers, "@")+1], ",") {
		if server = strings.TrimSpace(server); server == "" {
			continue
		}
		if !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		if parsed, err := neturl.Parse(server); err != nil || parsed.User == nil || strings.Count(server, "/") > 2 || strings.ContainsAny(server, "?#") {
			return "", errors.New("cannot read the credentials in the broker's URL: percent-encode them and give them " +
				"for each server, or use --user and --password, or --token")
		}
	}
	return credentialsInURL.ReplaceAllString(servers, ""), nil
}

// Connect opens a connection that reconnects for ever and buffers nothing meanwhile. While no
// server answers it says so and tries again, until ctx ends.
func Connect(ctx context.Context, url string, log *zap.Logger, options ...nats.Option) (*nats.Conn, error) {
	shown, err := withoutCredentials(url)
	if err != nil {
		return nil, err
	}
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

	for attempt := 0; ; attempt++ {
		noBroker := fmt.Errorf("no broker answers at %s: start one with `stoker up` or `nats-server -js`, or name another with --nats", shown)
		conn, err := nats.Connect(url, options...)
		var network *net.OpError
		switch {
		case err == nil:
			return conn, nil
		case errors.Is(err, nats.ErrAuthorization):
			return nil, fmt.Errorf("the broker at %s refused the credentials: give --user and --password, --token, --creds or --nkey", shown)
		case errors.As(err, &network) && network.Op == "read" && network.Timeout():
			noBroker = fmt.Errorf("the broker at %s takes the connection and says nothing: if it expects TLS first, give --tlsfirst", shown)
		case errors.Is(err, nats.ErrNoServers), errors.Is(err, io.EOF), errors.As(err, &network) && network.Op != "remote error":
		default:
			return nil, fmt.Errorf("cannot connect to the broker at %s: %s", shown, credentialsInURL.ReplaceAllString(err.Error(), ""))
		}
		if attempt%120 == 0 {
			log.Warn(noBroker.Error() + "; trying again")
		}
		if backoff.Sleep(ctx, 250*time.Millisecond) != nil {
			return nil, noBroker
		}
	}
}
