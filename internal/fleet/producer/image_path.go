package producer

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/stoker/stoker/internal/data/bucket"
)

var windowsRoot = regexp.MustCompile(`^"?([A-Za-z]:[\\/]|\\\\)`)

// locateImage finds the file that a cell names. A relative path starts at the input file's folder,
// or for a pipe at the working folder.
func locateImage(cell string, in *input) (string, error) {
	switch start := strings.TrimLeftFunc(cell, unicode.IsSpace); {
	case start == "":
		return "", errors.New("the image's path is empty")
	case strings.HasPrefix(start, "data:"):
		return "", errors.New("the image is a data: URL, which is not supported: save it as a file, and give its path")
	case windowsRoot.MatchString(start):
		return "", fmt.Errorf("the image's path, %.200s, is on a Windows drive or share: write it relative to the input file", start)
	case bucket.IsURL(start) || filepath.IsAbs(start):
		return start, nil
	case in.pipe():
		return cell, nil
	}
	// Nothing is cleaned, so that the disk follows links and a published job's root sees any "..".
	return in.Location[:strings.LastIndex(in.Location, "/")+1] + cell, nil
}

// spellings are the paths that a cell may mean: itself, and then with slashes for Windows' backslashes,
// no spaces around its names, and accents composed or, as macOS stores them, decomposed.
func spellings(location string) []string {
	names := strings.Split(strings.ReplaceAll(location, `\`, "/"), "/")
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	tidy := strings.Join(names, "/")
	return slices.Compact([]string{location, tidy, norm.NFD.String(tidy), norm.NFC.String(tidy)})
}

// cleanKey resolves "." and ".." in a URL, as a disk would in a path.
func cleanKey(location string) string {
	scheme, rest, _ := strings.Cut(location, "://")
	name, key, _ := strings.Cut(rest, "/")
	if !bucket.IsURL(location) || !strings.Contains("/"+key, "./") {
		return location
	}
	return scheme + "://" + name + "/" + path.Clean(key)
}
