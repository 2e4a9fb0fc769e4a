package integration

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/testenv"
)

// A page is the README, or one of docs/.
type page struct {
	// name is its path in the checkout, and prose is what it has outside its blocks.
	name, text, prose string
	blocks            []block
}

// A block is fenced code.
type block struct {
	line           int
	language, code string
	// mark is "slow" or "not run", from a comment on the line above, which also says why.
	mark string
	// output is the text block that follows at once.
	output string
}

var (
	fenced = regexp.MustCompile("(?ms)(?:^<!-- (slow|not run): \\w[^\n]*-->\n)?^```(\\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?")
	// The other languages are data, or parts of a program.
	runLanguages, otherLanguages = []string{"sh", "python"}, []string{"text", "json", "go", "yaml", "conf"}
)

func readManual(t *testing.T) (pages []page) {
	paths, err := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md"))
	must(t, err)
	for _, file := range append(paths, filepath.Join(testenv.Root(), "README.md")) {
		p := page{name: strings.TrimPrefix(file, testenv.Root()+"/"), text: string(readFile(t, file))}
		p.prose = fenced.ReplaceAllString(p.text, "")
		for _, at := range fenced.FindAllStringIndex(p.text, -1) {
			parts := fenced.FindStringSubmatch(p.text[at[0]:at[1]])
			p.blocks = append(p.blocks, block{1 + strings.Count(p.text[:at[0]], "\n"), parts[2], parts[3], parts[1], parts[4]})
		}
		pages = append(pages, p)
	}
	return pages
}

func TestManualHasNoCommandThatItsTestWouldMiss(t *testing.T) {
	unfenced := regexp.MustCompile("(?m)^\\s*```.*|^\n {4}.*")
	for _, p := range readManual(t) {
		for _, code := range unfenced.FindAllString(p.prose, -1) {
			t.Errorf("%s: put %q in a fenced block that is not indented", p.name, code)
		}
		for _, b := range p.blocks {
			if b.mark != "not run" && !slices.Contains(slices.Concat(runLanguages, otherLanguages), b.language) {
				t.Errorf("%s:%d: give the block one of the languages %v, which are run, or %v; or put <!-- not run: WHY --> above it",
					p.name, b.line, runLanguages, otherLanguages)
			}
		}
	}
}

// anchors are those that GitHub gives a page's headings.
func (p page) anchors() (anchors []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(p.prose, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestManualsLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([\w./-]*)#?([\w-]*)\)`)
	pages, anchors, indexed := readManual(t), map[string][]string{}, map[string]bool{"README.md": true, "docs/README.md": true}
	for _, p := range pages {
		anchors[p.name] = p.anchors()
	}
	for _, p := range pages {
		for _, found := range link.FindAllStringSubmatch(p.prose, -1) {
			target, anchor := p.name, found[2]
			if found[1] != "" {
				target = path.Join(path.Dir(p.name), found[1])
			}
			if _, err := os.Stat(filepath.Join(testenv.Root(), target)); err != nil || (anchor != "" && !slices.Contains(anchors[target], anchor)) {
				t.Errorf("%s: there is no %s", p.name, found[0][1:])
			}
			indexed[target] = indexed[target] || p.name == "docs/README.md"
		}
	}
	for _, p := range pages {
		if !indexed[p.name] {
			t.Errorf("the index, docs/README.md, lacks %s", p.name)
		}
	}
}

func TestManualNamesOnlyFlagsAndFilesThatExist(t *testing.T) {
	t.Parallel()
	help := ""
	for _, words := range []string{"stoker run", "stoker up", "stoker inspect", "producer submit", "producer serve", "producer status", "preprocessor", "gpuworker"} {
		help += printed(t, strings.Fields(words+" --help")...)
	}
	flag := regexp.MustCompile(`--[a-z][a-z-]+`)
	flags := flag.FindAllString(strings.ReplaceAll(help, "--[no-]normalize", "--normalize --no-normalize"), -1)
	quotedFlag, quotedFile := regexp.MustCompile("`("+flag.String()+")"), regexp.MustCompile("[` ]((?:bench|deploy|examples|integration|internal|reference)/[\\w./-]*\\w)")
	for _, p := range readManual(t) {
		// These pages are also about other programs.
		if !slices.Contains([]string{"docs/deploy.md", "docs/devices.md", "docs/performance.md"}, p.name) {
			for _, found := range quotedFlag.FindAllStringSubmatch(p.prose, -1) {
				if !slices.Contains(flags, found[1]) {
					t.Errorf("%s: no program has the flag %s", p.name, found[1])
				}
			}
		}
		for _, found := range quotedFile.FindAllStringSubmatch(p.prose, -1) {
			if _, err := os.Stat(filepath.Join(testenv.Root(), found[1])); err != nil {
				t.Errorf("%s: %v", p.name, err)
			}
		}
	}
}
