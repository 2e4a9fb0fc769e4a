package producer

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table/textio"
)

// maxOptionFile bounds a text that travels in every chunk and batch of its job.
const maxOptionFile = 100 << 10

// FileFlags gives each option that has a file tag the flag of that name, which reads its value from a file. If the
// name is the option's own, that is its only flag. It must come before [kong.DefaultEnvars].
func FileFlags() kong.Option {
	return kong.PostBuild(func(parser *kong.Kong) error {
		return kong.Visit(parser.Model, func(visited kong.Visitable, next kong.Next) error {
			switch node := visited.(type) {
			case *kong.Application:
				node.Flags = withFileFlags(node.Flags)
			case *kong.Node:
				node.Flags = withFileFlags(node.Flags)
			}
			return next(nil)
		})
	})
}

func withFileFlags(flags []*kong.Flag) (all []*kong.Flag) {
	for _, own := range flags {
		name := own.Tag.Get("file")
		if name != own.Name {
			all = append(all, own)
		}
		if name == "" {
			continue
		}
		flag, value := *own, *own.Value
		flag.Value, flag.PlaceHolder = &value, "FILE"
		value.Flag, value.Name, value.Target, value.Tag = &flag, name, reflect.ValueOf(new("")).Elem(), new(*own.Tag)
		value.Mapper = kong.NewRegistry().RegisterDefaults().ForValue(value.Target)
		if name != own.Name {
			value.Help = "Read --" + own.Name + " from a file."
		}
		all = append(all, &flag)
	}
	return all
}

// TakeFiles moves a published job's keys that name such files, as "system_file" does, into f.
func (f *Flags) TakeFiles(keys map[string]any) error {
	f.Files = map[option.Key]string{}
	for o := range option.All(f) {
		key := o.Key + "_file"
		// Where the option's only flag takes a file, its own key may too, in place of the JSON.
		if text, _ := keys[string(o.Key)].(string); o.Tag.Get("file") == o.Key.Flag() &&
			text != "" && keys[string(key)] == nil && !strings.Contains(text, "{") && !json.Valid([]byte(text)) {
			key = o.Key
		}
		if value := keys[string(key)]; o.Tag.Get("file") != "" {
			path, isText := value.(string)
			if delete(keys, string(key)); value != nil && !isText {
				return usagef("%s must be a file's name", key)
			} else if path != "" {
				f.Files[o.Key] = path
			}
		}
	}
	return nil
}

// ReadFiles replaces each of Files with its content, which is then all that the job knows of it.
func (f *Flags) ReadFiles(ctx context.Context, root Root) error {
	for o := range option.All(f) {
		path, named := f.Files[o.Key], option.KeyOf(o.Tag.Get("file"))
		if path == "" {
			continue
		}
		if o.Given() {
			return usagef("%s and %s say the same thing: give one of them", o.Key, named)
		}
		text, err := readText(ctx, root, path)
		if err != nil {
			return option.Errorf("cannot use %s: %w", named, err)
		}
		o.Value.SetString(text)
	}
	f.Files = nil
	return nil
}

// readText leaves out the line end that editors add.
func readText(ctx context.Context, root Root, path string) (string, error) {
	if root != nil {
		path = root.resolve(path)
	}
	if err := root.check(path); err != nil {
		return "", err
	}
	info, err := bucket.Stat(ctx, path)
	if err != nil {
		return "", err
	}
	file, err := bucket.Open(ctx, info)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxOptionFile+1))
	if err != nil {
		return "", err
	}
	text, err := textio.Decode(data, "UTF-8")
	switch text = strings.TrimSuffix(text, "\n"); {
	case len(data) > maxOptionFile:
		return "", fmt.Errorf("%s is larger than the limit of %d kB", path, maxOptionFile>>10)
	case err != nil:
		return "", fmt.Errorf("%s is not UTF-8 text: save it as that", path)
	case text == "":
		return "", fmt.Errorf("%s is empty", path)
	}
	return text, nil
}
