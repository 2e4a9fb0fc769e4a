package engine

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	ort "github.com/yalue/onnxruntime_go"
)

func TestTheShimReadsTheBindingsFirstFields(t *testing.T) {
	for want, first := range map[string]reflect.Type{
		"OrtSessionOptions": reflect.TypeFor[ort.SessionOptions]().Field(0).Type,
		"OrtSession":        reflect.TypeFor[ort.DynamicAdvancedSession]().Field(0).Type.Elem().Field(0).Type,
		"OrtValue":          reflect.TypeFor[ort.ValueInternalData]().Field(0).Type,
	} {
		if first.Kind() != reflect.Pointer || !strings.HasSuffix(first.String(), "_"+want) {
			t.Errorf("the first field is %v, not a pointer to %s", first, want)
		}
	}
	if fields := reflect.TypeFor[ort.ValueInternalData]().NumField(); fields != 1 {
		t.Errorf("a value has %d fields, and a binding stands in for only one", fields)
	}
}

func TestTheShimDeclaresTheRuntimesOwnLayout(t *testing.T) {
	binding, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/yalue/onnxruntime_go").Output()
	if err != nil {
		t.Fatal(err)
	}
	source := `
#include "onnxruntime_c_api.h"
#include "ortapi.h"
#define PLACED(name, place) _Static_assert(offsetof(OrtApi, name) == place * sizeof(void *), #name);
ORT_FUNCTIONS(PLACED)
#define SAME(ours, theirs, field) _Static_assert(offsetof(ours, field) == offsetof(theirs, field), #field);
`
	for _, field := range strings.Fields("Alloc Free Info Reserve") {
		source += "SAME(allocator, OrtAllocator, " + field + ")\n"
	}
	for _, field := range strings.Fields(`CreateKernel GetName GetExecutionProviderType GetInputType GetInputTypeCount GetOutputType
		GetOutputTypeCount KernelCompute KernelDestroy GetInputCharacteristic GetOutputCharacteristic GetInputMemoryType CreateKernelV2 KernelComputeV2`) {
		source += "SAME(customOp, OrtCustomOp, " + field + ")\n"
	}
	here, _ := os.Getwd()
	compile := exec.Command("cc", "-fsyntax-only", "-I"+filepath.Clean(strings.TrimSpace(string(binding))), "-I"+here, "-xc", "-")
	compile.Stdin = strings.NewReader(source)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
}
