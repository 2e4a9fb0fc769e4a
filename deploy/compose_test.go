package deploy

import (
	"cmp"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/nats-io/nats.go"
	"golang.org/x/sys/cpu"
)

func loadCompose(t *testing.T, env []string, files ...string) *types.Project {
	t.Helper()
	options, err := cli.NewProjectOptions(append([]string{"compose/compose.yaml"}, files...), cli.WithEnv(env), cli.WithProfiles([]string{"monitoring"}))
	must(t, err)
	project, err := options.LoadProject(t.Context())
	must(t, err)
	return project
}

func TestComposeNamesWhatExistsAndPublishesOnlyOnLoopback(t *testing.T) {
	for name, service := range loadCompose(t, nil).Services {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" || name == "preprocessor" || name == "gpuworker" {
				t.Errorf("%s publishes %+v, which is open to the network or stops it scaling", name, port)
			}
		}
		for _, volume := range service.Volumes {
			if _, err := os.Stat(volume.Source); volume.Type == types.VolumeTypeBind && err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		if b := service.Build; b != nil && (stages[b.Target] == nil || read(t, filepath.Join(b.Context, b.Dockerfile)) != read(t, "Dockerfile")) {
			t.Errorf("%s builds %+v, which is not a stage of the Dockerfile", name, b)
		}
	}
}

func TestTheGPUOverrideMovesWorkers(t *testing.T) {
	worker := loadCompose(t, nil, "compose/compose.gpu.yaml").Services["gpuworker"]
	devices := worker.Deploy.Resources.Reservations.Devices
	if stages[worker.Build.Target].env["STOKER_DEVICE"] != "cuda" || *worker.Environment["STOKER_DEVICE"] != "cuda" ||
		len(devices) != 1 || devices[0].Capabilities[0] != "gpu" || worker.Environment["NATS_PASSWORD"] == nil {
		t.Errorf("the worker is %+v", worker)
	}
}

// composeSpec makes named volumes in the folder given.
func composeSpec(t *testing.T, service types.ServiceConfig, volumes string) spec {
	t.Helper()
	s := spec{target: service.Build.Target, args: service.Command, dir: service.WorkingDir, env: service.Environment.ToMapping(), mounts: map[string]string{}}
	for _, layer := range lineage(s.target) {
		s.user = cmp.Or(service.User, layer.user, s.user)
	}
	if service.HealthCheck != nil {
		s.healthcheck = service.HealthCheck.Test[1:]
	}
	for _, volume := range service.Volumes {
		switch {
		case volume.Type == types.VolumeTypeBind:
			s.mounts[volume.Target] = volume.Source
		case volume.Source == "":
			s.mounts[volume.Target] = openFolder(t)
			must(t, os.Chmod(s.mounts[volume.Target], 0o777|fs.ModeSticky)) // as /tmp is
		default:
			s.mounts[volume.Target] = filepath.Join(volumes, volume.Source)
			makeVolume(t, s.target, volume.Target, s.mounts[volume.Target])
		}
	}
	return s
}

// makeVolume makes a folder by the image's own command, since Docker gives a new volume the owner and mode that its path has there.
func makeVolume(t *testing.T, target, inside, here string) {
	t.Helper()
	must(t, os.MkdirAll(here, 0o755))
	for _, layer := range lineage(target) {
		if found := regexp.MustCompile(`install -d ([^&]*) ` + inside + `\b`).FindStringSubmatch(strings.Join(layer.runs, "&")); found != nil && os.Geteuid() == 0 {
			must(t, exec.Command("install", slices.Concat([]string{"-d"}, strings.Fields(found[1]), []string{here})...).Run())
		}
	}
}

// keepPrivate gives a folder's files to a user, with the mode that safetensors saves a model with.
func keepPrivate(t *testing.T, dir, user string) {
	t.Helper()
	ids := idsOf(t, user)
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			err = os.Chmod(path, 0o600)
		}
		if err == nil && os.Geteuid() == 0 {
			err = os.Chown(path, int(ids.Uid), int(ids.Gid))
		}
		return err
	}))
}

func TestEveryServiceWithTheDataRunsAsItsOwner(t *testing.T) {
	for name, service := range loadCompose(t, []string{"STOKER_OWNER=" + owner}).Services {
		if slices.ContainsFunc(service.Volumes, func(v types.ServiceVolumeConfig) bool { return v.Target == "/data" }) != (service.User == owner) {
			t.Errorf("%s runs as %q, with %v", name, service.User, service.Volumes)
		}
	}
}

const owner = "1234:5678"

func TestTheComposeStackRunsJobsAndFillsTheDashboard(t *testing.T) {
	t.Parallel()
	dependOnSources(t)
	data, volumes := newData(t), openFolder(t)
	keepPrivate(t, data, owner)
	project := loadCompose(t, []string{"STOKER_OWNER=" + owner, "STOKER_DATA=" + data, "STOKER_MODEL=/data/tiny", "NATS_PASSWORD=" + password, "STOKER_API_KEY=" + apiKey})
	service := func(name string) spec { return composeSpec(t, project.Services[name], volumes) }
	broker := launch(t, service("nats"), nil).healthy()
	var roles []*container
	for _, name := range []string{"producer", "preprocessor", "preprocessor", "gpuworker", "gpuworker"} {
		roles = append(roles, launch(t, service(name), broker))
	}
	for _, role := range roles {
		role.healthy()
	}

	// As docker compose run does.
	submit := service("producer")
	submit.args = strings.Fields("submit rows.csv -o submitted.jsonl --model tiny")
	launch(t, submit, broker).succeeds()
	requireEmbeddings(t, filepath.Join(data, "submitted.jsonl"))

	if conn, err := nats.Connect(broker.address("4222")); err == nil {
		conn.Close()
		t.Error("the broker asks for no password")
	}
	requireServing(t, broker, roles[0], data)
	checkDashboard(t, roles)
	for _, role := range roles {
		role.stop()
	}
}

// requireServing sends producer serve a published job and a request.
func requireServing(t *testing.T, broker, producer *container, data string) {
	t.Helper()
	conn, err := nats.Connect(broker.address("4222"), nats.UserInfo("stoker", password))
	must(t, err)
	defer conn.Close()
	must(t, conn.Publish("stoker.jobs", []byte(`{"model": "tiny", "input": ["rows.csv"], "output": "published.jsonl"}`)))
	output := filepath.Join(data, "published.jsonl")
	producer.await("runs the published job", func() bool {
		_, err := os.Stat(output)
		return err == nil
	})
	requireEmbeddings(t, output)

	for key, want := range map[string]int{apiKey: http.StatusOK, "guess": http.StatusUnauthorized} {
		if status, reply := request("http://"+producer.address("8080")+"/v1/embeddings", key, `{"model": "tiny", "input": "late parcel"}`); status != want {
			t.Errorf("with the key %q the gateway answers %d, want %d: %s", key, status, want, reply)
		}
	}
}

func TestTheCPUImageHasAllThatBF16Needs(t *testing.T) {
	if !slices.ContainsFunc(stages["base"].runs, func(run string) bool { return strings.Contains(run, " libgomp1 ") }) {
		t.Error("the image lacks libgomp1")
	}
	if !thorough || !cpu.X86.HasAVX512BW {
		t.Skip("the rest takes AVX-512, and the image's own libraries: run deploy/check")
	}
	volumes := openFolder(t)
	project := loadCompose(t, []string{"STOKER_DATA=" + newData(t), "STOKER_MODEL=/data/tiny", "STOKER_PRECISION=bf16"})
	broker := launch(t, composeSpec(t, project.Services["nats"], volumes), nil).healthy()
	launch(t, composeSpec(t, project.Services["gpuworker"], volumes), broker).healthy().stop()
}
