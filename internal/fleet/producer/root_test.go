package producer

import (
	"os"
	"path/filepath"
	"testing"
)

func TestARootAllowsOnlyWhatIsUnderIt(t *testing.T) {
	real, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(real, link); err != nil {
		t.Fatal(err)
	}
	root, err := NewRoot([]string{"gs://data/team/", link, "s3://whole"})
	if err != nil {
		t.Fatal(err)
	}
	for location, allowed := range map[string]bool{
		"in/*.csv": true, "gs://data/team/out/": true, "GS://data/team/a..b.csv": true, "s3://whole/a.csv": true,
		link + "/new/a.csv": true, real + "/a.csv": true,
		"../a.csv": false, "gs://data/team/../a.csv": false, "gs://data/team2/a.csv": false, "gs://data/team*": false,
		"gs://other/team/a.csv": false, "s3://data/team/a.csv": false, "s3://whole-2/a.csv": false,
		"file://" + real + "/a.csv": false, real + "2/a.csv": false, filepath.Dir(real): false,
	} {
		if err := root.check(root.resolve(location)); (err == nil) != allowed {
			t.Errorf("%s: %v", location, err)
		}
	}
	if root, err := NewRoot(nil); root != nil || err != nil {
		t.Errorf("no places gave %v, %v", root, err)
	}
}
