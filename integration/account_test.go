package integration

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// accountFleet has a broker with one account. Whoever gives no credentials has the permissions, and
// the user root has all.
func accountFleet(t *testing.T, limits, permissions, settings string) *fleet {
	broker := newServer(t, fmt.Sprintf(`%s
		accounts { A { jetstream { %s }, users: [{user: root, password: root}, {user: ada, password: ada, permissions { %s }}] } }
		no_auth_user: ada`, settings, limits, permissions))
	f := fleetAt(t, "nats://"+broker.address, nats.UserInfo("root", "root"))
	f.broker = broker
	return f
}

// requireEverythingWorks takes every program, and the Go client, through its work. The broker's
// max_payload must be small, so that the object store is used too.
func (f *fleet) requireEverythingWorks() {
	t, j := f.t, referenceJobs[len(referenceJobs)-1]
	t.Helper()
	f.model = testenv.Tiny(j.model)
	root, gateway := j.folder(t), api{t: t, address: freeAddress(t)}
	f.serve(append([]string{"--data-root", root, "--http", gateway.address}, f.flags...)...)
	operate := func(args ...string) *process { return f.operator(append(args, f.flags...)...) }
	submit := func(args ...string) *process {
		return j.submit(f, "producer", root, slices.Concat([]string{"in.jsonl"}, args, f.flags)...)
	}
	doomed := submit("-o", "doomed.jsonl")
	var listed []messages.Presence
	roster := f.roster()
	eventually(t, "the job is on the roster", func() bool {
		listed = roster.Present(messages.JobRole, "")
		return len(listed) > 0
	})
	operate("cancel", listed[0].ID).exits(0)
	doomed.exits(1, "cancelled")

	f.preprocessor()
	f.worker()
	submit("-o", "submitted.jsonl").exits(0)
	submit("-o", "published.jsonl", "--detach", "--id=job").exits(0)
	f.jobEnds("job", messages.Done, "")
	for _, name := range []string{"submitted.jsonl", "published.jsonl"} {
		j.requireReference(t, readJSONLines(t, filepath.Join(root, name)))
	}
	// The services came after the gateway, which so has heard of them and not only read a list.
	gateway.awaitHealth(http.StatusOK)
	gateway.expect("/info", "", http.StatusOK, j.model)
	if table := operate("status").exits(0).stdout.String(); !strings.Contains(table, "worker") || !strings.Contains(table, "done") {
		t.Errorf("the status is:\n%s", table)
	}
}

func (f *fleet) roster() *jetstream.Roster {
	bus, err := jetstream.New(f.conn, jetstream.Config{})
	must(f.t, err)
	roster, err := bus.Roster(f.t.Context())
	must(f.t, err)
	f.t.Cleanup(roster.Close)
	return roster
}

const smallMessages = "max_payload: 8KB"

// The permissions are those in docs/deploy.md, and the limits a hosted account's.
func TestEverythingWorksInANarrowAccount(t *testing.T) {
	t.Parallel()
	f := accountFleet(t, "max_file: 64MB, max_mem: 0, disk_max_stream_bytes: 4MB, max_bytes_required: true, max_streams: 10", `
		publish: ["stoker.>", "$JS.API.>", "$JS.ACK.>", "$JS.FC.>", "$KV.>", "$O.>"]
		subscribe: ["stoker.>", "$KV.STOKER_SERVICES.>", "_INBOX_ada.>"]
		allow_responses: true`, smallMessages)
	f.operator("status").exits(1, "a subscription to _INBOX.>", "--inbox-prefix")
	f.flags = []string{"--inbox-prefix=_INBOX_ada.>"}
	f.requireEverythingWorks()
	for info := range f.js.ListStreams(t.Context()).Info() {
		if info.Config.MaxBytes <= 0 || info.Config.Discard.String() != "DiscardNew" {
			t.Errorf("%s has room for %d bytes, and then will %s", info.Config.Name, info.Config.MaxBytes, info.Config.Discard)
		}
	}
}

func TestEverythingWorksFromALeafNodeWithTheHubsDomain(t *testing.T) {
	t.Parallel()
	link, leaf := freeAddress(t), &natsServer{address: freeAddress(t), config: scratch(t, "leaf.conf")}
	newServerIn(t, t.TempDir(), "domain: hub", fmt.Sprintf("leafnodes { listen: %q }\n%s", link, smallMessages))
	must(t, os.WriteFile(leaf.config, fmt.Appendf(nil, "listen: %q\nleafnodes { remotes: [{url: \"nats://%s\"}] }\n%s", leaf.address, link, smallMessages), 0o600))
	leaf.start(t)
	leaf.logs("Leafnode connection created")
	f := fleetAt(t, "nats://"+leaf.address)
	none, wrong := f.operator("status"), f.operator("status", "--js-domain=other")
	must(t, jetstream.UseDomain(f.conn, "hub"))
	f.flags = []string{"--js-domain=hub"}
	f.requireEverythingWorks()
	none.exits(1, "JetStream turned off", "--js-domain")
	wrong.exits(1, "no JetStream answers in the domain other")
}

func TestAJobStopsAndNamesTheLimit(t *testing.T) {
	t.Parallel()
	input := writeRows(t, scenarioRows)
	for limits, phrases := range map[string][]string{
		"max_streams: 3": {"code 10027", "max_streams"},
		"max_file: 30KB": {"code 10002", "max_file", "run the same command again"},
		"max_bytes_required: true, disk_max_stream_bytes: 16KB": {"maximum bytes exceeded", "max_bytes"},
	} {
		t.Run(limits, func(t *testing.T) {
			t.Parallel()
			f, output := accountFleet(t, limits, "", ""), scratch(t, "out.jsonl")
			services := []*process{f.preprocessor(), f.worker()}
			f.submit(input, "-o", output).exits(1, phrases...)
			requireAbsent(t, output)
			f.awaitClean()
			if !services[0].running() || !services[1].running() {
				t.Error("a service ended with the job")
			}
		})
	}
}

func TestShardsTakeTurnsInAnAccountWithRoomForOneRun(t *testing.T) {
	t.Parallel()
	f, root := accountFleet(t, "max_streams: 7", "", ""), dataRoot(t, 5, "in/a.csv", "in/b.csv", "in/c.csv")
	f.preprocessor()
	server := f.serve("--data-root", root)
	f.publish("job", `"input":"in","output":"out/"`)
	server.logs("waiting for another job to end")
	// By the time that this is refused, the shards too have been for longer than a limit is borne.
	start(t, f.command("preprocessor", "--name=other")).exits(1, "cannot set up STOKER_CHUNKS_other", "max_streams")
	f.worker()
	if status := f.jobEnds("job", messages.Done, ""); status.Rows != 15 {
		t.Fatalf("got %+v", status)
	}
}

func TestWhoeverLacksAPermissionStopsAndNamesTheSubject(t *testing.T) {
	t.Parallel()
	input := writeRows(t, 20)
	for _, c := range []struct{ role, denied string }{
		{"producer", "$JS.API.STREAM.CREATE.>"},
		{"producer", "stoker.chunks.>"},
		{"preprocessor", "$JS.ACK.>"},
		{"preprocessor", "$JS.API.CONSUMER.MSG.NEXT.>"},
		{"gpuworker", "stoker.results.>"},
	} {
		t.Run(c.role+" "+c.denied, func(t *testing.T) {
			t.Parallel()
			// What a job can do without is denied too, and must neither be blamed nor hide the cause.
			f := accountFleet(t, "", fmt.Sprintf(`publish { deny: [%q, "stoker.abandon.>", "$KV.STOKER_SERVICES.>", "$JS.API.STREAM.MSG.DELETE.>"] }`, c.denied), "")
			roles := map[string]*process{}
			for role, args := range map[string][]string{"producer": {"submit", input, "-o", scratch(t, "out.jsonl")}, "preprocessor": nil, "gpuworker": nil} {
				if role != c.role {
					args = append(args, "--user=root", "--password=root")
				}
				if role == c.role || role != "gpuworker" {
					roles[role] = start(t, f.command(role, args...))
				}
			}
			roles[c.role].exits(1, "the broker denies this user publishing to "+strings.TrimSuffix(c.denied, ">"))
		})
	}

	t.Run("the Go client", func(t *testing.T) {
		t.Parallel()
		f := accountFleet(t, "", `publish { deny: ["stoker.>"] }`, "")
		conn := fleetAt(t, f.url).conn
		_, err := client.Infer(t.Context(), conn, "m", messages.Request{Texts: []string{"a"}, TimeoutMS: 2000})
		if failure := new(messages.Failure); !errors.As(err, &failure) || !strings.Contains(failure.Message, "publishing to stoker.infer.m") {
			t.Errorf("Infer gave %v", err)
		}
		jobs, err := client.NewJobs(conn, 1)
		must(t, err)
		if _, err := jobs.Publish(t.Context(), messages.Job{}); !errors.Is(err, jetstream.ErrDenied) {
			t.Errorf("Publish gave %v", err)
		}
	})
}
