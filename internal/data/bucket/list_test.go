package bucket

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestExpand(t *testing.T) {
	odd := []string{"odd/100%25 #1?.csv", "odd/a+b&c=é.csv", "odd/x[1].csv", "odd/x1.csv", "odd/[open.csv"}
	cases := []struct{ pattern, want string }{
		{"in/a.csv", "a.csv"},
		{"in", "a.csv|b.csv|c.txt|d10.csv|sub/deep/f.csv|sub/e.csv"},
		{"in/sub/", "deep/f.csv|e.csv"},
		{"in/*.csv", "a.csv|b.csv|d10.csv"},
		{"in/?.csv", "a.csv|b.csv"},
		{"in/[!a].*", "b.csv|c.txt"},
		{"in/*/e.csv", "sub/e.csv"},
		{"in/s*", "sub/deep/f.csv|sub/e.csv"},
		{"in/**/*.csv", "a.csv|b.csv|d10.csv|sub/deep/f.csv|sub/e.csv"},
		{"i*/**/deep", "in/sub/deep/f.csv|in2/deep/g.csv"},
		{"in/.hidden.csv", ".hidden.csv"},
		{"odd/x[1].csv", "x[1].csv"},
		{"odd/x[12].csv", "x1.csv"},
		{"odd/100%25 #1?.csv", "100%25 #1?.csv"},
		{"odd/[open.csv", "[open.csv"},
		{"data [24]/*.csv", "data [24]/h.csv"},
		{"in/*.parquet", ""},
		{"in/missing.csv", ""},
		{"missing/*.csv", ""},
		{"in/a", ""},
		{"only-hidden", ""},
	}
	everywhere(t, func(t *testing.T, root string) {
		write(t, root, "in/b.csv", "in/a.csv", "in/c.txt", "in/d10.csv", "in/.hidden.csv", "in/.stoker/out/e.csv",
			"in/sub/e.csv", "in/sub/deep/f.csv", "in2/deep/g.csv", "data [24]/h.csv", "data 2/i.csv", "only-hidden/.keep")
		write(t, root, odd...)
		for _, c := range cases {
			files, err := Expand(t.Context(), root+"/"+c.pattern)
			if got := names(files); got != c.want || (c.want == "") != errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s gives %q (%v), want %q", c.pattern, got, err, c.want)
			}
		}

		files, err := Expand(t.Context(), root+"/odd/*")
		check(t, err)
		if len(files) != len(odd) {
			t.Fatalf("found %s, want %q", names(files), odd)
		}
		for _, file := range files {
			alone, err := Stat(t.Context(), file.Location)
			if err != nil || alone != file || file.Version == "" || read(t, file.Location) != "odd/"+file.Name {
				t.Errorf("listed as %+v, but alone it is %+v (%v)", file, alone, err)
			}
		}
	})
}

func TestListAndRemove(t *testing.T) {
	everywhere(t, func(t *testing.T, root string) {
		write(t, root, "j/5", "j/4", "j/3", "j/2", "j/1", "j/.hidden", "j/sub/6", "j2/kept")
		want := func(dir, want string) {
			t.Helper()
			if entries, err := List(t.Context(), Join(root, dir)); err != nil || names(entries) != want {
				t.Fatalf("%q holds %q (%v), want %q", dir, names(entries), err, want)
			}
		}
		want("j", "1|2|3|4|5|sub")
		for range 2 {
			check(t, Remove(t.Context(), Join(root, "j/3")))
			want("j", "1|2|4|5|sub")
		}
		want("", "j|j2")
		want("missing", "")
	})
}

func TestExpandOnDiskFollowsLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, ".", "top.csv", "in/a.csv", "elsewhere/b.csv")
	for link, target := range map[string]string{"in/more": "../elsewhere", "in/loop": ".", "in/gone.csv": "nowhere"} {
		check(t, os.Symlink(target, link))
	}
	for pattern, want := range map[string]string{"in": "a.csv|gone.csv|more/b.csv", "*.csv": "top.csv", "./in/../*.csv": "top.csv"} {
		if files, err := Expand(t.Context(), pattern); err != nil || names(files) != want {
			t.Errorf("%s gives %q (%v), want %q", pattern, names(files), err, want)
		}
	}
}

func TestPathElements(t *testing.T) {
	for _, c := range []struct{ location, dir, base, joined string }{
		{"gs://b/in/a?#%20.csv", "gs://b/in", "a?#%20.csv", "gs://b/in/a?#%20.csv/x/y"},
		{"s3://b/in/", "s3://b", "in", "s3://b/in/x/y"},
		{"s3://b", "s3://b", "b", "s3://b/x/y"},
		{"out/", ".", "out", "out/x/y"},
		{"/a/b.csv", "/a", "b.csv", "/a/b.csv/x/y"},
	} {
		if dir, base, joined := Dir(c.location), Base(c.location), Join(c.location, "x", "y"); dir != c.dir || base != c.base || joined != c.joined {
			t.Errorf("got %s, %s, %s, want %v", dir, base, joined, c)
		}
	}
}

func TestSame(t *testing.T) {
	root := t.TempDir()
	t.Chdir(root)
	write(t, ".", "dir/a", "dir/b")
	check(t, errors.Join(os.Symlink("dir/a", "soft"), os.Link("dir/a", "hard"), os.Symlink("dir", "alias")))
	for _, c := range []struct {
		a, b string
		want bool
	}{
		{"dir/a", filepath.Join(root, "dir/a"), true},
		{"dir/a", "soft", true},
		{"hard", "soft", true},
		{"dir/new/file", "alias/new/file", true},
		{"dir/a", "dir/b", false},
		{"dir/a", "a", false},
		{"dir/new", "new", false},
		{"gs://b/x/", "GS://b/x", true},
		{"gs://b/x", "s3://b/x", false},
		{"gs://b/x", "b/x", false},
	} {
		if Same(c.a, c.b) != c.want || Same(c.b, c.a) != c.want {
			t.Errorf("Same(%s, %s) should be %v", c.a, c.b, c.want)
		}
	}
}
