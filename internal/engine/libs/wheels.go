package libs

import (
	"fmt"
	"strings"
)

// wheel is one pinned file of a Python package. Only its native libraries are used, so the
// Python version that it was built for does not matter.
type wheel struct {
	file   string
	sha256 string
}

// wheelName is the parts of a wheel's file name.
type wheelName struct {
	project, version, platform string
}

func (w wheel) name() wheelName {
	parts := strings.Split(strings.TrimSuffix(w.file, ".whl"), "-")
	platform, _, _ := strings.Cut(parts[len(parts)-1], ".")
	return wheelName{strings.ReplaceAll(parts[0], "_", "-"), parts[1], platform}
}

// folder is where in the cache the wheel's libraries go.
func (w wheel) folder() string {
	n := w.name()
	return fmt.Sprintf("%s-%s-%s", n.project, n.version, n.platform)
}

// pipArguments ask for exactly this file, whichever Python runs pip.
func (w wheel) pipArguments(dest string) []string {
	n := w.name()
	return []string{
		"download", "--no-deps", "--only-binary=:all:", "--python-version=3.12", "--implementation=cp", "--abi=cp312",
		"--platform=" + n.platform, n.project + "==" + n.version, "--dest", dest,
	}
}

// cpuRuntimes is Microsoft's CPU build for each GOOS/GOARCH.
var cpuRuntimes = map[string]wheel{
	"linux/amd64": {
		"onnxruntime-1.30.0-cp312-cp312-manylinux_2_28_x86_64.whl",
		"fa688e7891a6aa206636fe7372e27ee75fd17713289f6b4fc7b190e0a7de9328",
	},
	"linux/arm64": {
		"onnxruntime-1.30.0-cp312-cp312-manylinux_2_28_aarch64.whl",
		"6c32a000d5139a38ba9349030b0032e3331acb559d596b22738d9d2b343a2b83",
	},
	"darwin/arm64": {
		"onnxruntime-1.30.0-cp312-cp312-macosx_14_0_arm64.whl",
		"001ed726c9bd5e2bc92faade7d37d889e9606a350b7d5529f0227df2e3bb57fd",
	},
}
