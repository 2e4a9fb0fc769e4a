package integration

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"testing"

	"github.com/stoker/stoker/messages"
)

func TestIdleConnectionsLeaveRoomForJobsRequestsAndProbes(t *testing.T) {
	t.Parallel()
	f, root := newFleet(t), dataRoot(t, 5, "in.csv")
	gateway, metrics := api{t: t, address: freeAddress(t)}, freeAddress(t)
	serve := command("producer", "serve", "--nats", f.url, "--data-root", root, "--http", gateway.address, "--metrics", metrics, "--request-timeout=1h")
	start(t, exec.Command("sh", append([]string{"-c", `ulimit -n 128 && exec "$@"`, "sh"}, serve.Args...)...)).logs("the gateway is listening")
	f.preprocessor()
	f.worker()
	for i := range 150 {
		for _, address := range []string{gateway.address, metrics} {
			conn, err := net.Dial("tcp", address)
			must(t, err)
			t.Cleanup(func() { conn.Close() })
			// Some say nothing, and some are kept alive after a request, as a client's pool keeps them.
			if i%2 == 0 {
				_, _ = fmt.Fprint(conn, "GET /health HTTP/1.1\r\nHost: stoker\r\n\r\n") // it may have been closed already
			}
		}
	}
	gateway.awaitHealth(http.StatusOK)
	gateway.expect("/embed", `{"inputs":"a"}`, http.StatusOK)
	if status, _ := get(t, metrics, "/readyz"); status != http.StatusOK {
		t.Fatalf("/readyz gave %d", status)
	}
	f.publish("job", `"input":"in.csv","output":"out.csv"`)
	f.jobEnds("job", messages.Done, "")
}
