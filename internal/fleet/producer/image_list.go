package producer

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
)

// imagesFormat is the --input-format of inputs that are images themselves.
const imagesFormat = "images"

// imageList is an input made of image files. It reads as JSON Lines, with a path on each line.
type imageList struct {
	// locations are exact, while the table has them as valid UTF-8.
	locations []string
	table     []byte
}

// imageExtensions include formats that no preprocessor reads, so that each such photo has a row that says so.
var imageExtensions = []string{
	".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif",
	".heic", ".heif", ".avif", ".tif", ".tiff", ".bmp", ".jxl",
}

func hasImageName(file bucket.Info) bool {
	return slices.Contains(imageExtensions, strings.ToLower(path.Ext(file.Name)))
}

// subjectOf is what an image shares with its sidecars, such as cat.txt and cat.jpg.json for cat.jpg.
func subjectOf(file bucket.Info) string {
	dir, name := path.Split(file.Location)
	name, _, _ = strings.Cut(name, ".")
	return dir + name
}

// readsImages decides whether the files that each input stands for are rows, or hold them. Beside
// tables, images are the rows only if the job names no table or column, and they outnumber the
// tables that are not their sidecars.
func (p *plan) readsImages(found [][]bucket.Info) bool {
	if p.InputFormat != "" {
		return p.InputFormat == imagesFormat
	}
	var images int
	var tables []bucket.Info
	subjects := map[string]bool{}
	for i, files := range found {
		for _, file := range files {
			if _, err := table.FormatOf(file.Name); hasImageName(file) {
				images, subjects[subjectOf(file)] = images+1, true
			} else if file.Location == p.Input[i] {
				return false
			} else if err == nil {
				tables = append(tables, file)
			}
		}
	}
	if len(tables) > 0 && (cmp.Or(p.Column, p.PairColumn, p.ImageColumn) != "" || strings.Contains(p.Template, "{")) {
		return false
	}
	return images > len(slices.DeleteFunc(tables, func(file bucket.Info) bool {
		extension := strings.ToLower(path.Ext(file.Name))
		return (extension == ".txt" || extension == ".json") && subjects[subjectOf(file)]
	}))
}

// addImageList makes one input of all the images, in the order of the inputs and then of their names.
func (p *plan) addImageList(found [][]bucket.Info) error {
	p.ImageColumn = cmp.Or(p.ImageColumn, "path")
	a, version := new(imageList), sha256.New()
	var leftOut []string
	for i, files := range found {
		before := len(a.locations)
		for _, file := range files {
			if file.Location == standardStream {
				return usagef("standard input cannot be an image: give it a list of paths, and name their column with %s", option.Key("image_column"))
			}
			if forced := p.InputFormat == imagesFormat && (file.Location == p.Input[i] || path.Ext(file.Name) == ""); !hasImageName(file) && !forced {
				leftOut = append(leftOut, file.Location)
				continue
			}
			line, _ := json.Marshal(map[string]string{p.ImageColumn: file.Location}) // strings always can be
			a.locations, a.table = append(a.locations, file.Location), append(append(a.table, line...), '\n')
			fmt.Fprintf(version, "%q %d %q\n", file.Name, file.Size, file.Version)
		}
		if len(a.locations) == before {
			return fmt.Errorf("%s has no file that is named as a JPEG, PNG, WebP or GIF image", p.Input[i])
		}
	}
	in := &input{imageList: a, format: table.Format{Kind: table.JSONLines}}
	in.Info = bucket.Info{Location: p.Input[0], Name: "images.jsonl", Size: int64(len(a.table)), Version: fmt.Sprintf("%x", version.Sum(nil))}
	p.inputs = []*input{in}
	if len(leftOut) > 0 {
		p.notices = append(p.notices, fmt.Sprintf("left out %s not named as images, such as %s; to read a table instead of the images, name it as the input",
			count(len(leftOut), "file"), leftOut[0]))
	}
	return nil
}
