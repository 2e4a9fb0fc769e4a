package bucket

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stoker/stoker/internal/data/bucket/buckettest"
)

// requesterPays refuses a request that does not accept the charges, as each cloud documents.
func requesterPays(w http.ResponseWriter, r *http.Request, backend http.Handler) {
	s3 := strings.HasPrefix(r.Header.Get("Authorization"), "AWS4")
	switch {
	case s3 && r.Header.Get("X-Amz-Request-Payer") == "requester" && strings.Contains(r.Header.Get("Authorization"), "x-amz-request-payer"),
		!s3 && (r.Header.Get("X-Goog-User-Project") == "mine" || r.URL.Query().Get("userProject") == "mine"):
		backend.ServeHTTP(w, r)
	case s3:
		w.WriteHeader(http.StatusForbidden)
		_, _ = fmt.Fprint(w, `<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>`)
	default:
		w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprint(w, `{"error": {"code": 400, "message": "Bucket is a requester pays bucket but no user project provided."}}`)
	}
}

func TestARequesterPaysBucketServesOnceItIsListed(t *testing.T) {
	buckettest.Each(t, func(t *testing.T, server *buckettest.Server) {
		server.Inject(requesterPays)
		entry := server.URL
		if strings.HasPrefix(entry, "gs:") {
			entry += "=mine"
		}
		t.Setenv(payerVariable, "s3://other,gs://other=mine")
		_, err := Expand(t.Context(), server.URL+"/in")
		wantError(t, err, payerVariable+"="+server.URL)

		clear(clouds.byRoot)
		t.Setenv(payerVariable, "gs://other=theirs, "+entry)
		write(t, server.URL, "in/a")
		w, err := Create(t.Context(), server.URL+"/in/b", "")
		check(t, err)
		_, _ = w.Write(noise(firstPartSize + 1))
		check(t, w.Commit())
		found, err := Expand(t.Context(), server.URL+"/in")
		if check(t, err); names(found) != "a|b" || read(t, found[0].Location) != "in/a" {
			t.Errorf("found %v", found)
		}
		check(t, Remove(t.Context(), server.URL+"/in/a"))
	})
}

func TestAMistypedListOfPayersIsRefused(t *testing.T) {
	for _, list := range []string{"1", "bucket", "gs://bucket", "s3://bucket=project", "s3://bucket/key"} {
		t.Setenv(payerVariable, list)
		_, _, err := payer("s3://bucket")
		wantError(t, err, payerVariable, list)
	}
}

func TestS3RefusesAnUploadThatChangedOnTheWay(t *testing.T) {
	server := buckettest.S3(t)
	var puts atomic.Int64
	first := func(r *http.Request) bool { return r.Method == http.MethodPut && puts.Add(1) == 1 }
	server.Inject(buckettest.Every(1, first, func(w http.ResponseWriter, r *http.Request, backend http.Handler) {
		body, _ := io.ReadAll(r.Body)
		body[len(body)/2]++
		r.Body = io.NopCloser(bytes.NewReader(body))
		backend.ServeHTTP(w, r)
	}))
	streamed := func(location string, data []byte) error {
		w, err := Create(t.Context(), location, "")
		check(t, err)
		_, _ = w.Write(data)
		return w.Commit()
	}
	for name, c := range map[string]struct {
		size int
		put  func(location string, data []byte) error
	}{
		"replaced": {100, func(location string, data []byte) error { return WriteFile(t.Context(), location, data) }},
		"new":      {100, func(location string, data []byte) error { return WriteNew(t.Context(), location, data) }},
		"short":    {100, streamed},
		"in parts": {firstPartSize + 1, streamed},
	} {
		puts.Store(0)
		check(t, c.put(server.URL+"/"+name, noise(c.size)))
		if read(t, server.URL+"/"+name) != string(noise(c.size)) || puts.Load() < 2 {
			t.Errorf("%s: the changed bytes were stored, after %d requests", name, puts.Load())
		}
	}
}
