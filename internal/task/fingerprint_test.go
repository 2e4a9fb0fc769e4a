package task_test

import (
	"os"
	"strings"
	"testing"
)

// Queued batches and checkpoints hold fingerprints, and a release that gave a model others would refuse them.
func TestFingerprintsAreThoseOfVersion1(t *testing.T) {
	for line := range strings.Lines(string(must(os.ReadFile("testdata/v1/fingerprints.txt"))(t))) {
		name, want, _ := strings.Cut(strings.TrimSpace(line), " ")
		model := setup{source: name}.load(t)
		if got := model.Fingerprint() + " " + model.ModelFingerprint(); got != want {
			t.Errorf("the fingerprints of %s are %s, and were %s: a digested type may have been renamed, or gained a field", name, got, want)
		}
	}
}
