package jetstream

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

func TestLookingForAFullDiskPutsOffNoRedelivery(t *testing.T) {
	q := queueOf(t, "a")
	consumer, err := q.bus.js.Consumer(t.Context(), q.stream, q.consumer)
	check(t, err)
	first, err := consumer.Next()
	check(t, err)
	check(t, first.Nak())
	for deadline := time.Now().Add(100 * time.Millisecond); time.Now().Before(deadline); { // no call waits for a nak
		check(t, q.Stuck(t.Context()))
	}
	again, err := consumer.FetchNoWait(1)
	check(t, err)
	if <-again.Messages() == nil {
		t.Fatal("the message was not delivered again")
	}
}

func TestRefusalsAreKnownByTheServersOwnWords(t *testing.T) {
	refusal := func(e *server.ApiError) error {
		return &natsjs.APIError{Code: e.Code, ErrorCode: natsjs.ErrorCode(e.ErrCode), Description: e.Description}
	}
	for cure, e := range map[string]*server.ApiError{
		"the stream's max_bytes": server.NewJSStreamStoreFailedError(server.ErrMaxBytes),
		"free space on its disk": server.NewJSConsumerStoreFailedError(errors.New("a cause")),
		"free space":             server.NewJSStreamStoreFailedError(&fs.PathError{Op: "write", Err: syscall.ENOSPC}),
		"max_file_store":         server.NewJSStorageResourcesExceededError(),
	} {
		if err := refusal(e); !strings.Contains(fmt.Sprint(asLimit(err)), cure) || alreadyStored(err) {
			t.Errorf("%v is explained as %v", e, asLimit(err))
		}
	}
	if err := refusal(server.NewJSStreamStoreFailedError(server.ErrMaxMsgsPerSubject)); !alreadyStored(err) || asLimit(err) != nil {
		t.Errorf("%v is not taken for a duplicate", err)
	}
}
