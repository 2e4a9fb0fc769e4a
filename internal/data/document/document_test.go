package document

import (
	"strings"
	"testing"
)

func TestADocumentsText(t *testing.T) {
	for _, c := range []struct{ name, content, encoding, want string }{
		{"a.md", "# Köln\n\n*as* <b>it</b> is\n", "", "# Köln\n\n*as* <b>it</b> is\n"},
		{"notepad.txt", "\ufeffKöln\r\nBonn", "", "Köln\nBonn"},
		{"utf-16.txt", "\xff\xfeK\x00\xf6\x00", "", "Kö"},
		{"latin.txt", "K\xf6ln", "windows-1252", "Köln"},
		{"empty.txt", "", "", ""},
		{"cyrillic.htm", "<meta charset=windows-1251><p>\xe4\xe0", "windows-1251", "да"},
		{"late.html", "<!--" + strings.Repeat(" ", 2000) + "-->Köln", "", "Köln"},
		{"a.HTML", `<!doctype html><title>Cards</title><style>p{}</style><script>if (a<b) go()</script><h1>Lost &amp; found</h1>
			<p>Call <a href="/x">us</a>,
			n<b>o</b>w.<p hidden>Old<ul><li>one<li>two</ul><table><tr><td>a<td>b</table>x<br>y<pre>if a:` + "\n  b</pre>", "",
			"Cards\n\nLost & found\n\nCall us, now.\n\none\ntwo\n\na b\n\nx\ny\n\nif a:\n  b"},
	} {
		if got, err := Text(c.name, []byte(c.content), c.encoding); got != c.want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", c.name, got, err, c.want)
		}
	}
	for name, c := range map[string][2]string{
		"latin.txt": {"K\xf6ln", "--encoding"}, "cyrillic.html": {"<p>\xe4\xe0", "--encoding"},
		"unmarked.txt": {"K\x00o\x00", "not UTF-8"}, "deep.html": {strings.Repeat("<b>", 100_000), "as HTML"},
	} {
		if _, err := Text(name, []byte(c[0]), ""); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s: got %v, want an error with %q", name, err, c[1])
		}
	}
}
