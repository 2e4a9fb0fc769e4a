package hub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/testenv"
)

// sealable is a model whose weights are large enough for a seal.
func sealable() map[string]string {
	return map[string]string{"config.json": `{"v": 1}`, weights: strings.Repeat("01234567", sealFrom/8)}
}

func openWith(t *testing.T, source, cache string) Repo {
	t.Helper()
	repo, err := openAfresh(t, source, Options{CacheDir: cache})
	check(t, err)
	return repo
}

func TestADamagedFileIsFetchedAgain(t *testing.T) {
	run := func(t *testing.T, source string) {
		cache := t.TempDir()
		first := openWith(t, source, cache)
		wantModel(t, first, sealable())
		for name := range sealable() {
			for _, damage := range testenv.Damages {
				damage(t, filepath.Join(first.Origin().Dir, name))
				wantModel(t, openWith(t, source, cache), sealable())
			}
		}
		// A cache may have no seals.
		seals, _ := filepath.Glob(filepath.Join(cache, "buckets", "*", "checksums"))
		for _, dir := range append(seals, filepath.Join(cache, "checksums")) {
			check(t, os.RemoveAll(dir))
		}
		testenv.Damages["flipped"](t, filepath.Join(first.Origin().Dir, weights))
		wantModel(t, openWith(t, source, cache), sealable())
	}
	t.Run("hub", func(t *testing.T) {
		startHub(t).push("main", sealable())
		run(t, fakeID)
	})
	buckettest.Each(t, func(t *testing.T, server *buckettest.Server) {
		save(t, server.URL+"/model", sealable())
		run(t, server.URL+"/model")
	})
}

func TestWorkersMendAFileOnce(t *testing.T) {
	h, cache := startHub(t), t.TempDir()
	h.push("main", sealable())
	first := openWith(t, fakeID, cache)
	wantModel(t, first, sealable())
	testenv.Damages["flipped"](t, filepath.Join(first.Origin().Dir, weights))
	h.taken(anyRequest)
	var workers errgroup.Group
	for _, repo := range []Repo{openWith(t, fakeID, cache), openWith(t, fakeID, cache), openWith(t, fakeID, cache)} {
		workers.Go(func() error { return repo.Fetch(t.Context(), weights) })
	}
	check(t, workers.Wait())
	wantModel(t, first, sealable())
	if n := len(h.taken(h.atCDN)); n != 1 {
		t.Errorf("the weights were downloaded %d times", n)
	}
	if kept, _ := filepath.Glob(filepath.Join(h.cache, "*")); len(kept) != 4 {
		t.Errorf("Python's cache holds %q, beside blobs, refs, snapshots and trees", kept)
	}
}

func TestADamagedSealCostsNoDownload(t *testing.T) {
	h, cache := startHub(t), t.TempDir()
	h.push("main", sealable())
	wantModel(t, openWith(t, fakeID, cache), sealable())
	testenv.Damages["flipped"](t, filepath.Join(cache, "checksums", "models--org--model", sha256Of(sealable()[weights])))
	t.Setenv("HF_HUB_OFFLINE", "1")
	wantModel(t, openWith(t, fakeID, cache), sealable())
}

func TestAFileThatCannotBeMendedIsRefusedAndKept(t *testing.T) {
	for cause, hinder := range map[string]func(*testing.T, ...string){
		"HF_HUB_OFFLINE":    func(t *testing.T, _ ...string) { t.Setenv("HF_HUB_OFFLINE", "1") },
		"permission denied": testenv.ReadOnly,
	} {
		t.Run(cause, func(t *testing.T) {
			h, cache := startHub(t), t.TempDir()
			h.push("main", sealable())
			first := openWith(t, fakeID, t.TempDir())
			wantModel(t, first, sealable())
			path := filepath.Join(first.Origin().Dir, "config.json")
			testenv.Damages["flipped"](t, path)
			hinder(t, os.Getenv("HF_HOME"), cache)
			repo := openWith(t, fakeID, cache)
			check(t, repo.Fetch(t.Context(), weights))
			wantError(t, repo.Fetch(t.Context(), "config.json"), path+" is damaged", cause)
			if !exists(path) {
				t.Error("the file was removed")
			}
		})
	}
}

func TestAReadOnlyCopyOfABucketWithNoSealsStillServes(t *testing.T) {
	buckettest.Each(t, func(t *testing.T, server *buckettest.Server) {
		url, cache := server.URL+"/model", t.TempDir()
		save(t, url, sealable())
		first := openWith(t, url, cache)
		wantModel(t, first, sealable())
		check(t, os.RemoveAll(first.(*snapshot).sealDir))
		testenv.ReadOnly(t, cache)
		wantModel(t, openWith(t, url, cache), sealable())
	})
}

func TestADamagedFileListIsFetchedAgain(t *testing.T) {
	h, cache := startHub(t), t.TempDir()
	first := openWith(t, fakeID, cache)
	wantModel(t, first, firstVersion())
	path := filepath.Join(h.cache, "trees", first.Origin().Commit+".json")
	list, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, []byte(strings.Replace(string(list), "1_Pooling", "0_Pooling", 1)), 0o666))
	wantModel(t, openWith(t, fakeID, cache), firstVersion())
}
