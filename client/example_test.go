package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/messages"
)

// A run takes any number of rows, and returns each one's result in order.
func ExampleStart() {
	conn, _, stop := startFleet() // in a program: jetstream.Connect(ctx, "nats://127.0.0.1:4222", logger)
	defer stop()
	ctx := context.Background()

	run, err := client.Start(ctx, conn, client.Config{Model: "embedder", Options: messages.Options{Dimensions: 8}})
	if err != nil {
		panic(err)
	}
	defer run.Close()
	go func() {
		defer run.CloseSend()
		for _, text := range []string{"my card is late", "thank you", "my card is late"} {
			if run.Send(ctx, client.Row{Text: text, Data: text}) != nil {
				return // Next reports why
			}
		}
	}()
	for {
		output, err := run.Next(ctx)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			panic(err)
		}
		if output.Error != "" {
			fmt.Printf("%s failed: %s\n", output.Data, output.Error)
			continue
		}
		vector := messages.Elements[float32](*output.Values[0].Tensor)
		fmt.Printf("%s: %d values\n", output.Data, len(vector))
	}
	fmt.Println("repeats:", run.Stats().Deduplicated)
	// Output:
	// my card is late: 8 values
	// thank you: 8 values
	// my card is late: 8 values
	// repeats: 1
}

// A request is answered at once, or refused with a code.
func ExampleInfer() {
	conn, _, stop := startFleet()
	defer stop()
	ctx := context.Background()

	request := messages.Request{Texts: []string{"my card is late"}, Options: messages.Options{Dimensions: 8}}
	reply, err := client.Infer(ctx, conn, "embedder", request)
	if err != nil {
		panic(err)
	}
	fmt.Println(reply.Schema[0].Name, reply.Outcomes[0].Values[0].Tensor.Shape, "from", reply.Origin.Device)

	var failure *messages.Failure
	if _, err := client.Infer(ctx, conn, "another", request); errors.As(err, &failure) {
		fmt.Println(failure.Code)
	}
	// Output:
	// embedding [8] from cpu
	// unavailable
}

// A published job outlives the program that published it. Its paths are the server's.
func ExampleJobs() {
	conn, dataRoot, stop := startFleet()
	defer stop()
	ctx := context.Background()
	if err := os.WriteFile(filepath.Join(dataRoot, "in.csv"), []byte("text\nmy card is late\nthank you\n"), 0o600); err != nil {
		panic(err)
	}

	jobs, err := client.NewJobs(conn, 1)
	if err != nil {
		panic(err)
	}
	id, err := jobs.Publish(ctx, messages.Job{"id": "nightly", "model": "embedder", "input": "in.csv", "output": "out.parquet"})
	if err != nil {
		panic(err)
	}
	status, err := jobs.Wait(ctx, id)
	if err != nil {
		panic(err)
	}
	fmt.Println(status.ID, status.State, status.Rows, status.Error)
	// Output: nightly done 2
}
