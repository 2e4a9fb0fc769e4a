package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/stoker/stoker/internal/fleet/cli"
	"github.com/stoker/stoker/internal/model/picture"
	"github.com/stoker/stoker/internal/model/tokenize"
)

type prepareCommand struct {
	Folder string   `required:"" help:"The model's folder."`
	Pixels string   `required:"" help:"A folder for each image's pixels."`
	Prompt string   `help:"The prompt of every row."`
	Rounds int      `default:"1" help:"How many times each image is prepared."`
	Images []string `arg:""`
}

// Run prints the processor's seconds for each image, garbage collection included, and saves the pixels for the caller to check.
func (c *prepareCommand) Run(*cli.Program) error {
	processor, err := picture.Load(c.Folder)
	if err != nil {
		return err
	}
	var options picture.Options
	if processor.Prompted() {
		if options.Tokenizer, err = tokenize.Load(c.Folder); err != nil {
			return err
		}
	}
	prepare, err := processor.For(options)
	if err != nil {
		return err
	}
	for _, path := range c.Images {
		file, err := os.ReadFile(path)
		var input picture.Input
		started := cpuTime()
		for i := 0; i < c.Rounds && err == nil; i++ {
			input, err = prepare(file, c.Prompt)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		fmt.Println((cpuTime() - started).Seconds() / float64(c.Rounds))
		if err := os.WriteFile(filepath.Join(c.Pixels, filepath.Base(path)), input.Arrays[0].Tensor.Data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for wrong arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
