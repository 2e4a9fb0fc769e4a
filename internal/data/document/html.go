package document

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/html"
)

// The gaps that elements leave around them, of which the widest counts.
var (
	gaps  = []string{"", " ", "\n", "\n\n"}
	gapOf = map[string]int{}
	// unseen elements hold no text for a reader.
	unseen = []string{"script", "style", "template", "noscript", "svg", "iframe", "noembed", "noframes", "datalist"}
)

const space, line, paragraph = 1, 2, 3

func init() {
	for gap, names := range map[int]string{
		space: "td th option button label",
		line:  "br li tr dt dd div caption figcaption legend summary",
		paragraph: "title p h1 h2 h3 h4 h5 h6 ul ol dl table pre blockquote hr address article aside details fieldset figure " +
			"footer form header main nav section",
	} {
		for name := range strings.FieldsSeq(names) {
			gapOf[name] = gap
		}
	}
}

// pageText is a page's title and the text that it shows, with an empty line between paragraphs.
func pageText(page string) (string, error) {
	root, err := html.Parse(strings.NewReader(page))
	if err != nil {
		return "", fmt.Errorf("cannot read it as HTML: %w", err)
	}
	var text flow
	text.addNode(root, false)
	return strings.TrimSpace(text.String()), nil
}

type flow struct {
	strings.Builder
	// gap is what must come before any more text.
	gap int
}

// addNode recurses no deeper than the parser lets a page nest.
func (f *flow) addNode(n *html.Node, preformatted bool) {
	if n.Type == html.TextNode {
		f.addText(n.Data, preformatted)
		return
	}
	hidden := slices.ContainsFunc(n.Attr, func(a html.Attribute) bool { return a.Key == "hidden" })
	if n.Type == html.CommentNode || hidden || slices.Contains(unseen, n.Data) {
		return
	}
	if n.Data == "br" && f.gap == line {
		f.gap = paragraph
	}
	f.gap = max(f.gap, gapOf[n.Data])
	for child := range n.ChildNodes() {
		f.addNode(child, preformatted || n.Data == "pre")
	}
	f.gap = max(f.gap, gapOf[n.Data])
}

func (f *flow) addText(text string, preformatted bool) {
	for _, r := range text {
		if !preformatted && strings.ContainsRune(" \t\n\f\r", r) {
			f.gap = max(f.gap, space)
			continue
		}
		f.WriteString(gaps[f.gap])
		f.WriteRune(r)
		f.gap = 0
	}
}
