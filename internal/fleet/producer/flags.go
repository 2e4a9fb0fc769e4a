package producer

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/alecthomas/kong"

	"github.com/stoker/stoker/internal/compute/constrain"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table/unpack"
	"github.com/stoker/stoker/messages"
)

// Flags describe a file job. They are kong flags, and also the JSON of a published job, so the zero
// value of each is its default. Those that no output's content depends on have the tag identity:"-".
type Flags struct {
	Input       []string `json:"input" identity:"-" arg:"" name:"input" help:"Files, folders, quoted globs, or gs:// and s3:// URLs of any of them; - is standard input. Documents and images are a row each."`
	InputFormat string   `json:"input_format,omitempty" group:"Input" placeholder:"FORMAT" suggest:"csv,tsv,jsonl,json,parquet,xlsx,txt,documents,images,openai-batch" help:"csv, tsv, jsonl, json, parquet, xlsx, txt, documents, images or openai-batch (default: by the file's name; jsonl for standard input)."`
	Encoding    string   `json:"encoding,omitempty" group:"Input" placeholder:"NAME" help:"Encoding of text files that have no byte order mark, such as windows-1252 (default: utf-8)."`
	Separator   string   `json:"separator,omitempty" group:"Input" placeholder:"CHAR" help:"What separates cells in CSV input, such as ';' or tab (default: worked out)."`
	Escape      string   `json:"escape,omitempty" since:"2" group:"Input" placeholder:"quote|backslash" check:"quote|backslash" help:"What comes before a quote inside quotes in CSV input; Spark writes a backslash (default: worked out)."`
	Column      string   `json:"column,omitempty" group:"Columns" placeholder:"NAME" help:"Column that holds the text (default: text, or the only column)."`
	PairColumn  string   `json:"pair_column,omitempty" group:"Columns" placeholder:"NAME" help:"Column that holds the second text of a pair, for rerank, qa, classify and raw."`
	Template    string   `json:"template,omitempty" file:"template-file" group:"Columns" placeholder:"TEXT" help:"Put the text together from columns, as in '{title}: {body}'. {a.b} is a nested field, and {{ and }} are plain braces."`

	MessagesColumn string `json:"messages_column,omitempty" since:"2" group:"Columns" placeholder:"NAME" help:"Column that holds a whole conversation, as a list of messages, for a chat model."`

	Limit int64 `json:"limit,omitempty" since:"2" group:"Trial" placeholder:"N" check:"count" help:"Read only the first N rows, for a first look."`

	UnpackLimit unpack.Limit `json:"unpack_limit,omitempty" since:"2" identity:"-" group:"Input" placeholder:"MB" check:"count" help:"How much a small file may unpack to at once. The other limits on such files grow with it (default: 128)."`

	Output      string   `json:"output" identity:"-" short:"o" required:"" group:"Output" placeholder:"OUTPUT" help:"A file, which joins the inputs; DIR/ for a file for each input; or - for standard output."`
	Format      string   `json:"format,omitempty" group:"Output" placeholder:"FORMAT" suggest:"csv,tsv,jsonl,parquet,npy" help:"csv, tsv, jsonl, parquet or npy; add .gz or .zst to compress (default: by the file's name; jsonl for standard output)."`
	Keep        []string `json:"keep,omitzero" group:"Output" placeholder:"NAME" help:"Input columns to carry to the output (default: all)."`
	RawCells    bool     `json:"raw_cells,omitempty" group:"Output" help:"In CSV and TSV, put no apostrophe before text that a spreadsheet would run as a formula, and take none off when reading an earlier output."`
	RowsPerFile int64    `json:"rows_per_file,omitempty" group:"Output" placeholder:"N" check:"amount" help:"Write each output as numbered parts of this many rows."`
	Attribution bool     `json:"attribution,omitempty" group:"Output" help:"Add the worker, device and batch that computed each row."`
	Overwrite   bool     `json:"overwrite,omitempty" identity:"-" group:"Rerun" help:"Replace existing outputs, and drop a checkpoint that does not match this job."`
	Report      string   `json:"report,omitempty" identity:"-" group:"Output" placeholder:"FILE" help:"Write the summary as JSON."`

	Update       bool   `json:"update,omitempty" since:"2" identity:"-" group:"Rerun" help:"Compute only the rows that the existing output lacks, and drop those that are gone from the input."`
	FixedVectors bool   `json:"fixed_vectors,omitempty" since:"2" group:"Output" help:"In Parquet, mark vectors as lists of a fixed size, which is how Arrow then reads them. A failed row's is all NaN."`
	As           string `json:"as,omitempty" since:"2" group:"Output" placeholder:"NAME" help:"Name the added columns NAME_label, NAME_error and so on, so that two models' results can stand in one table."`

	messages.Options

	ImageColumn string `json:"image_column,omitempty" group:"Images" placeholder:"NAME" help:"Column with each image's path, relative to the input file, or bucket URL. A prompt then needs --column, --template or --prefix."`

	NoDedupe  bool `json:"no_dedupe,omitempty" identity:"-" group:"Flow" help:"Compute a row again each time it is repeated."`
	Window    int  `json:"window,omitempty" identity:"-" group:"Flow" placeholder:"MB" check:"amount" help:"The most input that is read and not yet written, in megabytes (default: 64, or 256 for images)."`
	KeepGoing bool `json:"keep_going,omitempty" identity:"-" group:"Flow" help:"Do not stop when the first 1,000 rows all fail."`
	Estimate  bool `json:"estimate,omitempty" since:"2" identity:"-" group:"Trial" help:"Time a sample, and forecast the rows, tokens, time and output size. No output is written."`

	ProgressEvery time.Duration `json:"-" group:"Flow" placeholder:"DURATION" help:"Away from a terminal, log the progress this often (default: 10s)."`

	// Files has the path of each option that is still to be read from a file.
	Files map[option.Key]string `json:"-" kong:"-"`
}

// AfterApply is the parser's hook, and the last moment at which a flag of 0 differs from none.
func (f *Flags) AfterApply(parsed *kong.Context) error {
	written := map[string]any{}
	f.Files = map[option.Key]string{}
	for _, flag := range parsed.Flags() {
		if flag.Set {
			written[string(option.KeyOf(flag.Name))] = true
		}
		if flag.Tag.Get("file") == flag.Name {
			key, _, _ := strings.Cut(flag.Tag.Get("json"), ",")
			f.Files[option.Key(key)] = flag.Target.String()
		}
	}
	return option.CheckWritten(f, written)
}

// shapingOptions are the flags that were given and that an output's content depends on, as their JSON.
func (f *Flags) shapingOptions() map[string]string {
	options := map[string]string{}
	for o := range option.All(f) {
		if o.Given() && o.Tag.Get("identity") != "-" {
			value, _ := json.Marshal(o.Value.Interface()) // its numbers have been checked to be finite
			options[o.Key.Flag()] = string(value)
		}
	}
	return options
}

// CheckUsage finds the faults that need no look at a file.
func (f *Flags) CheckUsage() error {
	switch {
	case len(f.Input) == 0 || f.Output == "":
		return usagef("a job needs an input and an output")
	case f.Template != "" && f.Column != "":
		return usagef("%s and %s both say where the text is; give one of them", option.Key("template"), option.Key("column"))
	case f.MessagesColumn != "" && f.Template+f.Column != "":
		return usagef("%s holds the whole prompt: leave out %s and %s", option.Key("messages_column"), option.Key("column"), option.Key("template"))
	case f.Split > 0 && (f.MessagesColumn+f.ImageColumn != "" || f.InputFormat == imagesFormat):
		return usagef("%s applies only to plain text, and not to images or conversations", option.Key("split"))
	case f.Update && f.Limit > 0:
		return usagef("%s would drop every row past %s from the output: give one of them", updateKey, option.Key("limit"))
	case f.RowsPerFile > 0 && f.Output == standardStream:
		return usagef("%s cannot split standard output; write to a file or a folder", option.Key("rows_per_file"))
	case strings.TrimSpace(f.As) != f.As || strings.ContainsFunc(f.As, unicode.IsControl) || !utf8.ValidString(f.As):
		return usagef("%s %q cannot begin a column's name: leave out the spaces around it, and any control character", option.Key("as"), f.As)
	case f.Report == standardStream && f.Output == standardStream:
		return usagef("%s and -o cannot both be standard output", option.Key("report"))
	}
	if err := cmp.Or(f.Check(), option.Check(f)); err != nil {
		return usageError{err}
	}
	if f.JSONSchema != "" {
		if _, err := constrain.Parse(string(f.JSONSchema)); err != nil {
			return usagef("%s: %w", option.Key("json_schema"), err)
		}
	}
	return nil
}
