package bucket

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stoker/stoker/internal/data/bucket/transfer"
)

const (
	requestTimeout = time.Minute
	uploadTimeout  = 10 * time.Minute // for one part
	maxKeyBytes    = 1024
	contentType    = "application/octet-stream"
	// uploadTag names the metadata by which a writer knows its own object after a lost reply.
	uploadTag = "stoker-upload"
)

var (
	retries  = transfer.Patient
	pageSize = 1000
)

// object is what a bucket says of a key.
type object struct {
	key     string // ends in a slash if it stands for a folder
	size    int64
	version string
	tag     string // its uploadTag; a listing leaves it out
}

// listing asks for a page of the keys that start with prefix. With a delimiter, a folder stands for the keys under it.
type listing struct {
	prefix, delimiter string
	token             string // from the page before
	size              int
}

// provider is what differs between the clouds. Its requests are tried once.
type provider interface {
	head(ctx context.Context, key string) (object, error)
	// page gives no next token after the last page.
	page(ctx context.Context, l listing) (objects []object, next string, err error)
	// get reads the stored bytes from start up to end: with decompression on the way, sizes and ranges mean nothing.
	get(ctx context.Context, key string, start, end int64) (body io.ReadCloser, version string, err error)
	// write stores a whole object, and with onlyNew refuses to replace one.
	write(ctx context.Context, key, tag string, data []byte, onlyNew bool) error
	// begin starts an object that is sent in parts. The upload retries its own requests.
	begin(ctx context.Context, c *cloud, key, tag string) (upload, error)
	delete(ctx context.Context, key string) error
	// answer extracts the server's answer from an error, if there was one.
	answer(err error) answer
	// advice says how to give credentials and an endpoint.
	advice() advice
}

// cloud is one bucket.
type cloud struct {
	provider
	root string // scheme://name
	// pays accepts the charges of a requester-pays bucket, which Google Cloud bills to project.
	pays    bool
	project string
}

// clouds keeps each bucket's client, with its connections and credentials, for the process's life.
var clouds = struct {
	sync.Mutex
	byRoot map[string]*cloud
}{byRoot: map[string]*cloud{}}

func connect(ctx context.Context, url string) (*cloud, error) {
	root, key := split(url)
	scheme, name, _ := strings.Cut(root, "://")
	var dial func(ctx context.Context, c *cloud, name string) error
	switch scheme {
	case "gs":
		dial = dialGCS
	case "s3":
		dial = dialS3
	default:
		return nil, invalidf("%s: %s:// is not supported; use a path, gs://bucket/key or s3://bucket/key", url, scheme)
	}
	if name == "" || strings.ContainsAny(name, wildcards+"#% ") {
		return nil, invalidf("%s: %q is not a bucket's name; write %s://bucket/key", url, name, scheme)
	}
	// Servers and proxies would take these for another key.
	if strings.Contains(key, "../") || strings.ContainsFunc(key, unicode.IsControl) {
		return nil, invalidf("%q: an object's key cannot hold ../ or a control character", url)
	}
	if !utf8.ValidString(key) {
		return nil, invalidf("%q: an object's key must be UTF-8", url)
	}
	if len(key) > maxKeyBytes {
		return nil, invalidf("%.100s...: an object's key cannot be longer than %d bytes", url, maxKeyBytes)
	}

	clouds.Lock()
	c := clouds.byRoot[root]
	clouds.Unlock()
	if c != nil {
		return c, nil
	}
	pays, project, err := payer(root)
	if err != nil {
		return nil, err
	}
	c = &cloud{root: root, pays: pays, project: project}
	if err := dial(ctx, c, name); err != nil {
		return nil, at("open", url, err)
	}
	clouds.Lock()
	defer clouds.Unlock()
	clouds.byRoot[root] = c
	return c, nil
}

// retry runs one request under a time limit, again if it fails for a passing reason.
func (c *cloud) retry(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	return retries.Do(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return c.explain(request(ctx))
	})
}

// folderKey is what the keys under a folder start with.
func folderKey(dir string) string {
	_, key := split(dir)
	if key == "" || strings.HasSuffix(key, "/") {
		return key
	}
	return key + "/"
}

func (c *cloud) attributes(ctx context.Context, key string) (found object, err error) {
	err = c.retry(ctx, requestTimeout, func(ctx context.Context) (err error) {
		found, err = c.head(ctx, key)
		return err
	})
	return found, err
}

func (c *cloud) stat(ctx context.Context, location string) (Info, error) {
	info := Info{Location: location, Name: Base(location)}
	_, key := split(location)
	folder := folderKey(location)
	if key != folder {
		found, err := c.attributes(ctx, key)
		if err == nil {
			info.Size, info.Version = found.size, found.version
			return info, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return Info{}, at("stat", location, err)
		}
	}

	info.IsDir = key == ""
	err := c.scan(ctx, listing{prefix: folder, size: 1}, func(object) bool {
		info.IsDir = true
		return false
	})
	// Someone who may read objects but not list them has learnt all there is to learn.
	if err == nil && !info.IsDir || key != folder && errors.Is(err, fs.ErrPermission) {
		err = errNoObject
	}
	if err != nil {
		return Info{}, at("stat", location, err)
	}
	return info, nil
}

// scan visits a listing, page by page, until visit returns false.
func (c *cloud) scan(ctx context.Context, l listing, visit func(object) bool) error {
	for {
		var objects []object
		var next string
		err := c.retry(ctx, requestTimeout, func(ctx context.Context) (err error) {
			objects, next, err = c.page(ctx, l)
			return err
		})
		if err != nil {
			return err
		}
		for _, o := range objects {
			if !visit(o) {
				return nil
			}
		}
		if l.token = next; next == "" {
			return nil
		}
	}
}

func (c *cloud) entries(ctx context.Context, dir, prefix, delimiter string) ([]Info, error) {
	folder := folderKey(dir)
	var entries []Info
	err := c.scan(ctx, listing{prefix: folder + prefix, delimiter: delimiter, size: pageSize}, func(o object) bool {
		entry := Info{
			Location: c.root + "/" + o.key,
			Name:     strings.TrimSuffix(strings.TrimPrefix(o.key, folder), "/"),
			IsDir:    strings.HasSuffix(o.key, "/"), // or the empty object by which consoles mark a folder
		}
		if !entry.IsDir {
			entry.Size, entry.Version = o.size, o.version
		}
		entries = append(entries, entry)
		return true
	})
	if err != nil {
		return nil, at("list", dir, err)
	}
	return entries, nil
}

func (c *cloud) list(ctx context.Context, dir, prefix string) ([]Info, error) {
	entries, err := c.entries(ctx, dir, prefix, "/")
	return slices.DeleteFunc(entries, func(e Info) bool { return e.Name == "" }), err
}

func (c *cloud) walk(ctx context.Context, dir string) ([]Info, error) {
	entries, err := c.entries(ctx, dir, "", "")
	return slices.DeleteFunc(entries, func(e Info) bool { return e.IsDir }), err
}

func (c *cloud) remove(ctx context.Context, location string) error {
	_, key := split(location)
	if key == "" {
		return at("delete", location, errIsFolder)
	}
	return at("delete", location, c.retry(ctx, requestTimeout, func(ctx context.Context) error {
		return c.delete(ctx, key)
	}))
}
