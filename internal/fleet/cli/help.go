package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// groups are what the flags' group tags stand for, in the order of the help.
var groups = []kong.Group{
	{Key: "Model", Title: "Choosing the model:"},
	{Key: "Columns", Title: "Finding the text in a row:"},
	{Key: "Output", Title: "Writing the output:"},
	{Key: "Trial", Title: "Trying a job first:"},
	{Key: "Rerun", Title: "Running a job again (one that was stopped resumes with no flag):"},
	{Key: "Text", Title: "Prefixes and long texts:"},
	{Key: "Tasks", Title: "Embedding, classifying, ranking, entities and answers:"},
	{Key: "Labels", Title: "Labelling with your own choices, and extracting fields:"},
	{Key: "Generation", Title: "Generating text:"},
	{Key: "Images", Title: "Images:"},
	{Key: "Input", Title: "Reading unusual files:"},
	{Key: "Status", Title: "What is printed:"},
	{Key: "Gateway", Title: "Answering HTTP requests:"},
	{Key: "Published jobs", Title: "Jobs that a server runs:"},
	{Key: "Worker", Title: "Devices, speed and memory:"},
	{Key: "Preprocessor", Title: "Making batches:"},
	{Key: "Flow", Title: "Tuning a job:"},
	{Key: "Broker", Title: "The broker, which is the NATS server that holds the queues:"},
	{Key: "Monitoring", Title: "Metrics and probes:"},
	general,
}

var general = kong.Group{Key: "General", Title: "General:"}

// mostUsed are the flags that -h shows of a command which has many.
var mostUsed = []string{"model", "task", "column", "template", "output", "keep", "limit", "estimate", "overwrite", "update", "device", "http", "data-root", "nats"}

const fewFlags = 20

// printHelp puts the examples, which are in a program's description or a command's Help method, before all else.
func printHelp(options kong.HelpOptions, parsed *kong.Context) error {
	program, node := parsed.Model.Name, commandOf(parsed)
	fmt.Fprintf(parsed.Stdout, "%s\n\n", strings.TrimSpace(node.Help+"\n\n"+node.Detail))
	node.Help, node.Detail = "", ""
	if node != parsed.Model.Node {
		node.Flags, parsed.Model.Flags = slices.Concat(node.Flags, parsed.Model.Flags), nil
	}
	parsed.Model.HelpFlag.Group, parsed.Model.HelpFlag.Help = &general, "Show this help; -h shows less."
	slices.SortStableFunc(node.Flags, func(a, b *kong.Flag) int { return placeOf(a) - placeOf(b) })

	footer := fmt.Sprintf("Every flag is also a variable: --log-level is STOKER_LOG_LEVEL.\n`%[1]s version` prints the version, and `%[1]s help completion` sets up the Tab key.", program)
	if all := len(node.Flags); all > fewFlags && slices.Contains(parsed.Args, "-h") {
		node.Flags = slices.DeleteFunc(node.Flags, func(flag *kong.Flag) bool {
			flag.Group = nil
			return !slices.Contains(mostUsed, flag.Name)
		})
		footer = fmt.Sprintf("`%s --help` shows all %d flags.", node.FullPath(), all)
	}
	if err := kong.DefaultHelpPrinter(options, parsed); err != nil {
		return err
	}
	_, err := fmt.Fprintf(parsed.Stdout, "\n%s\n", footer)
	return err
}

func placeOf(flag *kong.Flag) int {
	return slices.IndexFunc(groups, func(group kong.Group) bool { return flag.Group != nil && flag.Group.Key == group.Key })
}

// describe adds to a flag's own words what its declaration says of its default, and of its tasks where its group does not.
func describe(value *kong.Value) string {
	text := value.Help
	if unset := value.Tag.Get("unset"); unset != "" && value.Help == value.OrigHelp {
		text = fmt.Sprintf("%s (default: %s).", strings.TrimSuffix(text, "."), unset)
	}
	if value.Tag.Group == "Tasks" {
		text = value.Tag.Get("tasks") + ": " + text
	}
	return text
}
