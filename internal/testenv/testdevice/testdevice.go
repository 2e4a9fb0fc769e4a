// Package testdevice gives tests a device to run graphs on.
package testdevice

import (
	"os"
	"slices"
	"testing"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/compute/engine"
	"github.com/stoker/stoker/internal/compute/generate"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

// Start returns the first device of a --device value.
func Start(t testing.TB, label string) (*engine.Runtime, engine.Device) {
	t.Helper()
	rt, err := engine.Start(t.Context(), engine.Config{Device: label, CacheDir: testenv.Cache(t)})
	if err != nil {
		t.Fatal(err)
	}
	return rt, rt.Devices()[0]
}

// NeedBF16 readies the CPU for that precision, or skips the test on one that cannot run it.
func NeedBF16(t testing.TB) {
	t.Helper()
	if !slices.Contains(device.CPU.Precisions, graph.BF16) {
		t.Skip("needs AVX-512")
	}
	if _, err := engine.Start(t.Context(), engine.Config{Device: "cpu", BF16: true, CacheDir: testenv.Cache(t)}); err != nil {
		t.Fatal(err)
	}
}

// GPU is the device that STOKER_TEST_DEVICE names, such as webgpu, or else the first of NVIDIA's. Without one the test skips.
func GPU(t testing.TB) engine.Device {
	t.Helper()
	_, found := Start(t, os.Getenv("STOKER_TEST_DEVICE"))
	if !found.Profile().OffHost {
		t.Skip("needs a GPU")
	}
	return found
}

// Opener loads graphs on a device until the test ends.
func Opener(t testing.TB, label string) generate.OpenFunc {
	rt, on := Start(t, label)
	return func(path string, sample map[string]messages.Tensor) (generate.Session, error) {
		session, err := rt.Open(path, on, sample)
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { session.Close() })
		return session, nil
	}
}
