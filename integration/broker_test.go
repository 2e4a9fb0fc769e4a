package integration

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// natsServer is a nats-server process that can be started again on the same port and store.
type natsServer struct {
	*process
	address, store, config string
}

// newServer starts a server with JetStream and any further lines of configuration.
func newServer(t *testing.T, settings string) *natsServer {
	t.Helper()
	return newServerIn(t, t.TempDir(), "", settings)
}

// newServerIn keeps its store in dir, and also takes settings for its jetstream block.
func newServerIn(t *testing.T, dir, jetStream, settings string) *natsServer {
	t.Helper()
	s := &natsServer{address: freeAddress(t), store: filepath.Join(dir, "store"), config: scratch(t, "nats.conf")}
	must(t, os.WriteFile(s.config, fmt.Appendf(nil, "listen: %q\njetstream { store_dir: %q\n%s }\n%s\n", s.address, s.store, jetStream, settings), 0o600))
	s.start(t)
	return s
}

func (s *natsServer) start(t *testing.T) {
	t.Helper()
	s.process = start(t, command("nats-server", "-c", s.config))
	eventually(t, "the broker listens", func() bool {
		conn, err := net.Dial("tcp", s.address)
		return err == nil && conn.Close() == nil
	})
}

func newCluster(t *testing.T) (*fleet, map[string]*natsServer) {
	routes := []string{freeAddress(t), freeAddress(t), freeAddress(t)}
	servers := map[string]*natsServer{}
	var urls []string
	for i, route := range routes {
		name := fmt.Sprint("n", i)
		servers[name] = newServer(t, fmt.Sprintf("server_name: %s\ncluster { name: test, listen: %q, routes: [nats://%s] }",
			name, route, strings.Join(routes, ", nats://")))
		urls = append(urls, "nats://"+servers[name].address)
	}
	f := fleetAt(t, strings.Join(urls, ","))
	f.flags = []string{"--replicas=3"}
	return f, servers
}

func plainBroker(t *testing.T) string {
	address := freeAddress(t)
	host, port, _ := strings.Cut(address, ":")
	start(t, command("nats-server", "-a", host, "-p", port)).logs("Server is ready")
	return address
}
