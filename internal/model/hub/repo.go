package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/bucket/transfer"
)

const defaultRevision = "main"

// updateCheckTimeout is how long a cached model waits to hear whether its branch has moved.
var updateCheckTimeout = 500 * time.Millisecond

var (
	idPattern  = regexp.MustCompile(`^(\w([\w.-]*\w)?/)?\w([\w.-]{0,94}\w)?$`)
	errOffline = errors.New("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set")
)

// validID applies the hub's rules for names. They also keep an id safe in a URL and a path.
func validID(id string) bool {
	return idPattern.MatchString(id) && !strings.Contains(id, "--") && !strings.Contains(id, "..")
}

// pins holds a *pin for each revision that this process has opened, so that all its roles get the
// same commit, and the hub is asked once.
var pins sync.Map

type pin struct {
	sync.Mutex
	commit string
	tree   *tree
}

// hubRepo is a hub model in the cache that Python uses too.
type hubRepo struct {
	snapshot
	api *api
	dir string // models--org--name
}

func openHub(ctx context.Context, id, revision string, options Options) (Repo, error) {
	settings, err := readSettings()
	if err != nil {
		return nil, err
	}
	if revision != "" && !safeName(revision) {
		return nil, fmt.Errorf("%q is not a revision; after the @ give a branch, a tag or a commit", revision)
	}
	name := "models--" + strings.ReplaceAll(id, "/", "--")
	r := &hubRepo{
		api: &api{settings: settings, id: id, revision: cmp.Or(revision, defaultRevision), logger: options.Logger},
		dir: filepath.Join(settings.cache, name),
	}
	r.logger, r.blobDir, r.lockDir = options.Logger, filepath.Join(r.dir, "blobs"), filepath.Join(settings.cache, ".locks", name)
	if options.CacheDir != "" {
		r.sealDir = filepath.Join(options.CacheDir, "checksums", name)
	}

	held, _ := pins.LoadOrStore(r.refPath(), new(pin))
	pinned := held.(*pin)
	pinned.Lock()
	defer pinned.Unlock()
	if pinned.tree == nil {
		commit, tree, err := r.resolve(ctx)
		if err != nil {
			return nil, err
		}
		pinned.commit, pinned.tree = commit, tree
	}

	commit := pinned.commit
	r.origin = Origin{Dir: r.snapshotDir(commit), Source: id, Revision: revision, Commit: commit}
	r.files = make(map[string]remoteFile, len(pinned.tree.Files))
	for name, entry := range pinned.tree.Files {
		r.files[name] = remoteFile{
			blob:   entry.blob(),
			size:   entry.Size,
			verify: entry.verify,
			open: func(ctx context.Context, offset int64) (io.ReadCloser, error) {
				if settings.offline {
					return nil, errOffline
				}
				return r.api.download(ctx, commit, name, offset, entry.Size), nil
			},
		}
	}
	return r, nil
}

func (r *hubRepo) refPath() string { return filepath.Join(r.dir, "refs", r.api.revision) }

func (r *hubRepo) treePath(commit string) string {
	return filepath.Join(r.dir, "trees", commit+".json")
}

func (r *hubRepo) snapshotDir(commit string) string {
	return filepath.Join(r.dir, "snapshots", commit)
}

// cachedCommit is what the revision meant when it was last fetched, or empty.
func (r *hubRepo) cachedCommit() string {
	if sha1Hex.MatchString(r.api.revision) {
		return r.api.revision
	}
	ref, _ := os.ReadFile(r.refPath())
	return sha1Hex.FindString(strings.TrimSpace(string(ref)))
}

// resolve settles on a commit and its file list: the hub's if it answers, else the cache's.
func (r *hubRepo) resolve(ctx context.Context) (string, *tree, error) {
	cachedCommit := r.cachedCommit()
	cached := r.cachedTree(ctx, cachedCommit)
	if cached != nil && (r.api.offline || cachedCommit == r.api.revision) {
		return cachedCommit, cached, nil
	}
	commit, tree, err := r.ask(ctx, cached != nil)
	switch {
	case err == nil:
		return commit, tree, nil
	case ctx.Err() != nil || errors.Is(err, errNoRevision):
		return "", nil, err
	case cached != nil:
		level := zap.WarnLevel
		if needsNetwork(err) || errors.Is(err, errRateLimited) { // these pass by themselves, and a refusal does not
			level = zap.InfoLevel
		}
		r.logger.Log(level, "could not check for a newer version of the model; using the cached one",
			zap.String("model", r.api.id), zap.String("commit", cachedCommit), zap.String("reason", err.Error()))
		return cachedCommit, cached, nil
	case !needsNetwork(err):
		return "", nil, err
	}
	// Files alone prove nothing: a missing modules.json, say, would silently change the pooling.
	if dir := r.snapshotDir(cachedCommit); cachedCommit != "" && exists(dir) {
		return "", nil, fmt.Errorf("the cache has files of %s but not its file list intact, so some may be missing, and %w; "+
			"run once with the hub in reach or, if you know that %s is complete, give that folder as the model", r.api.id, err, dir)
	}
	return "", nil, r.notCached(r.api.id+"@"+r.api.revision, err)
}

func (r *hubRepo) ask(ctx context.Context, hurry bool) (commit string, t *tree, err error) {
	defer transport.CloseIdleConnections()
	switch {
	case r.api.offline:
		err = errOffline
	case hurry:
		commit, err = r.glance(ctx)
	default:
		commit, err = r.api.resolve(ctx, apiRetries)
	}
	if err != nil {
		return "", nil, err
	}
	if t = r.cachedTree(ctx, commit); t != nil {
		return commit, t, nil
	}
	if t, err = r.api.list(ctx, commit); err != nil {
		return "", nil, err
	}
	r.warnUnsaved(t.write(ctx, r.treePath(commit)))
	r.sealTree(ctx, commit, t)
	return commit, t, nil
}

// glance asks for the commit once. It waits for nothing, so it has no waits to warn of.
func (r *hubRepo) glance(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, updateCheckTimeout)
	defer cancel()
	quiet := &api{settings: r.api.settings, id: r.api.id, revision: r.api.revision, logger: zap.NewNop()}
	commit, err := quiet.resolve(ctx, transfer.Policy{Attempts: 1, Pause: apiRetries.Pause}) // with no pause, a 429 is asked again at once
	if errors.Is(err, context.DeadlineExceeded) {
		err = quiet.unreachable(fmt.Sprint("no answer within ", updateCheckTimeout))
	}
	return commit, err
}

// Fetch moves the cached branch only after a download, so that a failed one leaves the older commit usable.
func (r *hubRepo) Fetch(ctx context.Context, names ...string) error {
	defer transport.CloseIdleConnections()
	if err := r.snapshot.Fetch(ctx, names...); needsNetwork(err) {
		return r.notCached("a file of the model", err)
	} else if err != nil {
		return err
	}
	if len(names) > 0 && r.cachedCommit() != r.origin.Commit {
		r.warnUnsaved(bucket.WriteFile(ctx, r.refPath(), []byte(r.origin.Commit)))
	}
	return nil
}

// warnUnsaved lets a read-only cache that has the files still serve them.
func (r *hubRepo) warnUnsaved(err error) {
	if err != nil {
		r.logger.Warn("could not update the model cache", zap.String("model", r.api.id), zap.String("reason", err.Error()))
	}
}

func needsNetwork(err error) bool {
	return errors.Is(err, errOffline) || errors.Is(err, errUnreachable)
}

func (r *hubRepo) notCached(what string, err error) error {
	cure := "check the network, HTTPS_PROXY and HF_ENDPOINT"
	if r.api.offline {
		cure = "run once without that variable"
	}
	return fmt.Errorf("%s is not in the cache %s: %w; %s, or copy the model here and give its folder", what, r.api.cache, err, cure)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
