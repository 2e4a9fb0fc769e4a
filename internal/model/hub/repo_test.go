package hub

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/testenv"
)

func TestFetchFillsPythonsLayout(t *testing.T) {
	h := startHub(t)
	commit := h.push("refs/pr/1", firstVersion())
	repo := mustOpen(t, fakeID+"@refs/pr/1")
	want := Origin{Dir: filepath.Join(h.cache, "snapshots", commit), Source: fakeID, Revision: "refs/pr/1", Commit: commit}
	if repo.Origin() != want {
		t.Fatalf("got %+v, want %+v", repo.Origin(), want)
	}
	check(t, repo.Fetch(t.Context(), "config.json"))
	if n := len(h.taken(isFile)); n != 1 {
		t.Fatalf("%d downloads for one file", n)
	}
	wantModel(t, repo, firstVersion())
	link, _ := os.Readlink(filepath.Join(want.Dir, weights))
	ref, _ := os.ReadFile(filepath.Join(h.cache, "refs/refs/pr/1"))
	if link != "../../blobs/"+sha256Of(firstVersion()[weights]) || string(ref) != commit {
		t.Errorf("the link is %q and the ref %q", link, ref)
	}
	if err := repo.Fetch(t.Context(), "../other"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unlisted name gives %v", err)
	}
	wantModel(t, mustOpen(t, "bare"), firstVersion())
}

func TestACachedModelCostsOneRequestOrNone(t *testing.T) {
	h := startHub(t)
	first := mustOpen(t, fakeID)
	wantModel(t, first, firstVersion())
	for source, want := range map[string]int{fakeID: 1, fakeID + "@" + first.Origin().Commit: 0} {
		h.taken(anyRequest)
		wantModel(t, mustOpen(t, source), firstVersion())
		if n := len(h.taken(anyRequest)); n != want {
			t.Errorf("%s made %d requests, want %d", source, n, want)
		}
	}
}

func TestABranchThatMoves(t *testing.T) {
	h := startHub(t)
	wantModel(t, mustOpen(t, fakeID), firstVersion())
	second := firstVersion()
	second["config.json"] = `{"v": 2}`
	h.push("main", second)

	sameProcess, err := Open(t.Context(), fakeID, Options{})
	check(t, err)
	wantModel(t, sameProcess, firstVersion())

	// A failed update leaves the older commit usable.
	h.inject(buckettest.Every(1, isFile, buckettest.DropRequest))
	wantError(t, mustOpen(t, fakeID).Fetch(t.Context(), "config.json"), "cannot reach the hub")
	h.inject(buckettest.DropRequest)
	wantModel(t, mustOpen(t, fakeID), firstVersion())

	h.inject(nil)
	h.taken(anyRequest)
	wantModel(t, mustOpen(t, fakeID), second)
	if n := len(h.taken(isFile)); n != 1 {
		t.Errorf("%d downloads for one changed file", n)
	}
}

func TestTheCacheServesWhenTheHubDoesNotAndOnlyARefusalWarns(t *testing.T) {
	h := startHub(t)
	wantModel(t, mustOpen(t, fakeID), firstVersion())
	defer func(old time.Duration) { updateCheckTimeout = old }(updateCheckTimeout)
	silence := func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }
	for name, c := range map[string]struct {
		fault    buckettest.Fault
		timeout  time.Duration
		warnings int
	}{
		"slow":         {silence, 50 * time.Millisecond, 0},
		"unreachable":  {buckettest.DropRequest, time.Minute, 0},
		"down":         {refuse(503, ""), time.Minute, 0},
		"rate limited": {refuse(429, ""), time.Minute, 0},
		"a portal":     {answer("<html>Sign in"), time.Minute, 0},
		"withheld":     {refuse(401, "RepoNotFound"), time.Minute, 1},
	} {
		h.inject(c.fault)
		h.taken(anyRequest)
		updateCheckTimeout = c.timeout
		core, logs := observer.New(zap.InfoLevel)
		repo, err := openAfresh(t, fakeID, Options{Logger: zap.New(core)})
		check(t, err)
		wantModel(t, repo, firstVersion())
		if logs.FilterMessageSnippet("using the cached one").Len() != 1 || logs.FilterLevelExact(zap.WarnLevel).Len() != c.warnings {
			t.Errorf("%s: logged %v", name, logs.All())
		}
		if n := len(h.taken(anyRequest)); n > 2 { // the slow one may arrive late
			t.Errorf("%s: asked %d times", name, n)
		}
	}
}

func TestOffline(t *testing.T) {
	h := startHub(t)
	check(t, mustOpen(t, fakeID).Fetch(t.Context(), "config.json"))
	h.taken(anyRequest)
	t.Setenv("HF_HUB_OFFLINE", "true")

	repo := mustOpen(t, fakeID)
	if len(repo.Files()) != len(firstVersion()) {
		t.Errorf("a partly filled cache lists only %q", repo.Files())
	}
	check(t, repo.Fetch(t.Context(), "config.json"))
	wantError(t, repo.Fetch(t.Context(), weights), weights, "not in the cache", "HF_HUB_OFFLINE", "run once without")
	_, err := openAfresh(t, "org/other", Options{})
	wantError(t, err, "org/other", "not in the cache", "HF_HUB_OFFLINE")

	// Python's single-file downloads leave no list.
	check(t, os.RemoveAll(filepath.Join(h.cache, "trees")))
	_, err = openAfresh(t, fakeID, Options{})
	wantError(t, err, "not its file list", repo.Origin().Dir)
	if n := len(h.taken(anyRequest)); n > 0 {
		t.Errorf("%d requests while offline", n)
	}
	t.Setenv("HF_HUB_OFFLINE", "0")
	wantModel(t, mustOpen(t, fakeID), firstVersion())
}

func TestErrorsNameTheirCure(t *testing.T) {
	isTree := func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/tree/") }
	listing := func(entry string) buckettest.Fault {
		return buckettest.Every(1, isTree, answer(`[{"type": "file", "size": 1, `+entry+`}]`))
	}
	oid := `"oid": "` + strings.Repeat("a", 40) + `"`
	for name, c := range map[string]struct {
		source string
		fault  buckettest.Fault
		words  []string
	}{
		"no model":        {"org/typo", nil, []string{"no model org/typo", "private", "spelling", "HF_TOKEN"}},
		"no revision":     {fakeID + "@v9", nil, []string{`no branch, tag or commit "v9"`}},
		"mirror":          {fakeID + "@v9", refuse(404, ""), []string{`with the revision "v9"`}},
		"stale mirror":    {fakeID, buckettest.Every(1, isTree, refuse(404, "")), []string{"no file list for org/model", "HF_ENDPOINT"}},
		"unsafe revision": {fakeID + "@../../x", nil, []string{"is not a revision"}},
		"gated":           {fakeID, buckettest.Every(1, isFile, refuse(401, "GatedRepo")), []string{"is gated", "accept its terms", "HF_TOKEN"}},
		"masked":          {fakeID, listing(`"path": "w", "lfs": {"oid": "****"}`), []string{"is gated"}},
		"unreachable":     {fakeID, buckettest.DropRequest, []string{"not in the cache", "cannot reach the hub", "HF_ENDPOINT"}},
		"parent name":     {fakeID, listing(`"path": "a/../../../x", ` + oid), []string{"unsafe name"}},
		"absolute name":   {fakeID, listing(`"path": "/x", ` + oid), []string{"unsafe name"}},
		"unsafe blob":     {fakeID, listing(`"path": "x", "lfs": {"oid": "../x"}, ` + oid), []string{"malformed checksum"}},
		"unsafe commit":   {fakeID, answer(`{"sha": "../x"}`), []string{"as the commit"}},
		"wrong small":     {fakeID, buckettest.Every(1, isFile, answer(`{"v": 9}`)), []string{"config.json", "checksum"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := startHub(t)
			h.inject(c.fault)
			repo, err := openAfresh(t, c.source, Options{})
			if err == nil {
				err = repo.Fetch(t.Context(), "config.json")
			}
			wantError(t, err, c.words...)
			if blobs, _ := os.ReadDir(filepath.Join(h.cache, "blobs")); len(blobs) > 0 {
				t.Errorf("kept %v", blobs)
			}
		})
	}
}

func TestTheTokenGoesOnlyToTheHub(t *testing.T) {
	for _, variable := range []string{"HF_TOKEN", "HF_TOKEN_PATH", "HF_HOME"} {
		t.Run(variable, func(t *testing.T) {
			h := startHub(t)
			dir := t.TempDir()
			check(t, os.WriteFile(filepath.Join(dir, "token"), []byte("hf_test\n"), 0o600))
			t.Setenv(variable, map[string]string{"HF_TOKEN": "hf_test", "HF_TOKEN_PATH": filepath.Join(dir, "token"), "HF_HOME": dir}[variable])
			wantModel(t, mustOpen(t, "bare"), firstVersion())
			sent := map[bool]int{}
			for _, r := range h.taken(anyRequest) {
				sent[h.atCDN(r)]++
				if got := r.Header.Get("Authorization"); h.atCDN(r) && got != "" || !h.atCDN(r) && got != "Bearer hf_test" {
					t.Errorf("%s%s got the authorization %q", r.Host, r.URL, got)
				}
			}
			if len(sent) != 2 {
				t.Errorf("not both servers were asked: %v", sent)
			}
		})
	}
}

func TestBrokenDownloadsResume(t *testing.T) {
	h := startHub(t)
	h.inject(buckettest.Every(1, h.atCDN, buckettest.CutReply(20_000)))
	wantModel(t, mustOpen(t, fakeID), firstVersion())
	if n := len(h.taken(h.atCDN)); n != 15 {
		t.Errorf("300,000 bytes took %d transfers of 20,000", n)
	}
}

func TestWhatAKilledProcessLeft(t *testing.T) {
	content := firstVersion()[weights]
	ignoreRange := func(w http.ResponseWriter, r *http.Request, backend http.Handler) {
		r.Header.Del("Range")
		backend.ServeHTTP(w, r)
	}
	for name, c := range map[string]struct {
		left, ranges string
		fault        buckettest.Fault
	}{
		"a good start":  {content[:1000], "[bytes=1000-]", nil},
		"no ranges":     {content[:1000], "[bytes=1000-]", ignoreRange},
		"a bad start":   {"garbage", "[bytes=7-][]", nil},
		"all of it":     {content, "", nil},
		"more than all": {content + "x", "[]", nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := startHub(t)
			h.inject(c.fault)
			check(t, os.MkdirAll(filepath.Join(h.cache, "blobs"), 0o777))
			check(t, os.WriteFile(filepath.Join(h.cache, "blobs", sha256Of(content)+".incomplete"), []byte(c.left), 0o666))
			wantModel(t, mustOpen(t, fakeID), firstVersion())
			ranges := ""
			for _, r := range h.taken(h.atCDN) {
				ranges += "[" + r.Header.Get("Range") + "]"
			}
			if ranges != c.ranges {
				t.Errorf("asked for %s, want %s", ranges, c.ranges)
			}
		})
	}
}

func TestProcessesShareOneDownload(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		wantModel(t, mustOpen(t, fakeID), firstVersion())
		return
	}
	const processes = 4
	h := startHub(t)
	// Nobody learns the commit until all have asked, so that they race for the files.
	asked, all := make(chan struct{}, processes), make(chan struct{})
	go func() {
		defer close(all)
		for range processes {
			select {
			case <-asked:
			case <-t.Context().Done():
			}
		}
	}()
	isRevision := func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/revision/") }
	h.inject(buckettest.Every(1, isRevision, func(w http.ResponseWriter, r *http.Request, backend http.Handler) {
		asked <- struct{}{}
		<-all
		backend.ServeHTTP(w, r)
	}))
	var group errgroup.Group
	for range processes {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), childVariable+"=1")
		group.Go(func() error {
			if output, err := child.CombinedOutput(); err != nil {
				return errors.New(string(output))
			}
			return nil
		})
	}
	check(t, group.Wait())
	if n := len(h.taken(h.atCDN)); n != 1 {
		t.Errorf("the weights were downloaded %d times", n)
	}
}

func TestALargeDownloadIsAnnounced(t *testing.T) {
	startHub(t).push("main", map[string]string{"small": "x", weights: strings.Repeat("x", 5e6)})
	core, logs := observer.New(zap.InfoLevel)
	repo, err := openAfresh(t, fakeID, Options{Logger: zap.New(core)})
	check(t, err)
	check(t, repo.Fetch(t.Context(), repo.Files()...))
	if logs.FilterField(zap.String("progress", "0 of 5 MB")).Len() != 1 || logs.FilterField(zap.String("file", "small")).Len() != 0 {
		t.Errorf("logged %v", logs.All())
	}
}

func TestRealHub(t *testing.T) {
	testenv.NeedRealModels(t)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	for source, name := range map[string]string{"sentence-transformers/all-MiniLM-L6-v2": "1_Pooling/config.json", "t5-small": "config.json"} {
		repo := mustOpen(t, source)
		check(t, repo.Fetch(t.Context(), name))
		if content, err := os.ReadFile(filepath.Join(repo.Origin().Dir, name)); err != nil || !strings.HasPrefix(string(content), "{") {
			t.Errorf("%s of %s holds %.20q (%v)", name, source, content, err)
		}
	}
}
