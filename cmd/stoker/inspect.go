package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/stoker/stoker/internal/compute/task"
	"github.com/stoker/stoker/internal/fleet/cli"
	"github.com/stoker/stoker/internal/model/config"
)

type inspectCommand struct {
	Model string `arg:"" optional:"" env:"-" help:"A hub id (org/name[@revision]), a folder, or a gs:// or s3:// URL."`
	Named string `name:"model" short:"m" group:"Model" placeholder:"MODEL" help:"The same, as the other commands take it."`
	cli.ModelChoices
}

func (c *inspectCommand) Help() string {
	return `Examples:

  stoker inspect google-t5/t5-small
  stoker inspect ./my-model --task classify

It reads only the configs and the tokenizer, and exits with 1 if the model does not run.`
}

func (c *inspectCommand) Run(p *cli.Program) error {
	if c.Model = cmp.Or(c.Model, c.Named); c.Model == "" {
		return cli.Usage(errors.New("name a model: a hub id, a folder or a bucket URL"))
	}
	cache, err := c.CacheDir()
	if err != nil {
		return err
	}
	m, total, ofWeights, err := config.Preview(p.Context, c.Model, config.Options{ONNX: c.ONNX, CacheDir: cache, Logger: p.Logger})
	if m == nil || p.Context.Err() != nil {
		return cmp.Or(err, p.Context.Err())
	}
	var preparer *task.Preparer
	if err == nil {
		preparer, err = task.NewPreparer(m, c.Task)
	}
	var report strings.Builder
	say := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&report, "%-13s %s\n", name, value)
		}
	}
	say("model", m.Source)
	say("architecture", strings.TrimSpace(m.Config.Type+" "+m.Config.Class))
	if err != nil {
		say("runs", "no: "+err.Error())
		_, err = os.Stdout.WriteString(report.String())
		return cmp.Or(err, errors.New("the model does not run"))
	}
	say("runs", "yes, "+cmp.Or(graphOf(m), "built from its weights"))
	for _, fact := range preparer.Facts() {
		say(fact[0], fact[1])
	}
	say("download", byteCount(total))
	say("memory", memoryOf(m, ofWeights, preparer.Task() == "generate"))
	_, err = os.Stdout.WriteString(report.String())
	return err
}

func graphOf(m *config.Model) string {
	if m.ONNX == "" {
		return ""
	}
	return "from " + strings.TrimPrefix(m.ONNX, m.Dir+string(os.PathSeparator)) + ", if that graph passes a trial at start-up"
}

func memoryOf(m *config.Model, stored int64, generates bool) string {
	if m.ONNX != "" {
		if info, err := os.Stat(m.ONNX); stored == 0 && err == nil {
			stored = info.Size()
		}
		return "about " + byteCount(stored) + " for the weights"
	}
	values := stored / cmp.Or(map[string]int64{"float16": 2, "bfloat16": 2, "float64": 8}[m.Config.StoredAs], 4)
	text := fmt.Sprintf("about %s for the weights in fp32, or %s in fp16", byteCount(4*values), byteCount(2*values))
	if cached := int64(m.Config.CacheValues) * 1000; generates {
		text += fmt.Sprintf("; %s or %s for each 1,000 tokens in the cache", byteCount(4*cached), byteCount(2*cached))
	}
	return text
}

func byteCount(n int64) string { return humanize.Bytes(uint64(n)) }
