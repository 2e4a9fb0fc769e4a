// The few parts of ONNX Runtime's C API that the Go binding lacks. cgo cannot include another module's header, so they
// are declared here. The API only ever grows, and a test holds these places to the binding's own header.
#include <stddef.h>
#include <stdint.h>

#define ORT_FUNCTIONS(F) \
  F(CreateStatus, 0) F(GetErrorMessage, 2) F(CreateEnv, 3) F(CreateCustomOpDomain, 26) F(CustomOpDomain_Add, 27) F(AddCustomOpDomain, 28) \
  F(CreateTensorWithDataAsOrtValue, 49) F(GetTensorMutableData, 51) F(GetDimensionsCount, 61) F(GetDimensions, 62) F(GetTensorTypeAndShape, 65) \
  F(AllocatorAlloc, 75) F(KernelInfoGetAttribute_float, 85) F(KernelInfoGetAttribute_int64, 86) F(KernelContext_GetInput, 90) \
  F(KernelContext_GetOutput, 91) F(ReleaseStatus, 93) F(ReleaseValue, 96) F(ReleaseTensorTypeAndShapeInfo, 99) \
  F(CreateAllocator, 131) F(ReleaseAllocator, 132) F(MemoryInfoGetDeviceType, 225) F(GetKeyValue, 297) F(GetEpDevices, 303) \
  F(SessionOptionsAppendExecutionProvider_V2, 304) F(HardwareDevice_Type, 307) F(HardwareDevice_Vendor, 309) \
  F(HardwareDevice_Metadata, 311) F(EpDevice_EpName, 312) F(EpDevice_Device, 316) F(SessionGetMemoryInfoForInputs, 380)

#define ORT_PLACE(name, place) at##name = place,
enum { ORT_FUNCTIONS(ORT_PLACE) };

extern void *const *ortAPI;
// ORT(Name, result, parameters...) is that function.
#define ORT(name, result, ...) ((result(*)(__VA_ARGS__))ortAPI[at##name])

// An OrtAllocator, and an OrtCustomOp as of version 16.
typedef struct allocator {
  uint32_t version;
  void *(*Alloc)(struct allocator *, size_t);
  void (*Free)(struct allocator *, void *);
  const void *(*Info)(const struct allocator *);
  void *(*Reserve)(struct allocator *, size_t);
} allocator;

typedef struct customOp {
  uint32_t version;
  void *(*CreateKernel)(const struct customOp *, const void *api, const void *info);
  const char *(*GetName)(const struct customOp *);
  const char *(*GetExecutionProviderType)(const struct customOp *);
  int (*GetInputType)(const struct customOp *, size_t);
  size_t (*GetInputTypeCount)(const struct customOp *);
  int (*GetOutputType)(const struct customOp *, size_t);
  size_t (*GetOutputTypeCount)(const struct customOp *);
  void (*KernelCompute)(void *kernel, void *context);
  void (*KernelDestroy)(void *kernel);
  int (*GetInputCharacteristic)(const struct customOp *, size_t);
  int (*GetOutputCharacteristic)(const struct customOp *, size_t);
  int (*GetInputMemoryType)(const struct customOp *, size_t);
  void *forVariadics[4];
  void *(*CreateKernelV2)(const struct customOp *, const void *api, const void *info, void **kernel);
  void *(*KernelComputeV2)(void *kernel, void *context);
} customOp;

// Those that return void * return an OrtStatus, which is NULL for success.
int attachRuntime(const char *library);
const char *statusText(void *status);
void releaseStatus(void *status);
void *findWebGPU(void **device, int *isGPU, const char **vendor, const char **description);
void *useWebGPU(void *options, void *device);
void *allocatorOf(void *session, size_t input, size_t inputs, allocator **result, int *onHost);
void releaseAllocator(allocator *a);
void *allocate(allocator *a, int lasting, size_t bytes, void **data);
void deallocate(allocator *a, void *data);
void *newValue(allocator *a, void *data, size_t bytes, int type, const int64_t *shape, size_t rank, void **value);
void releaseValue(void *value);
void *addOperators(void *options);
const char *loadOneDNN(const char *library);
int chooseVectors(int most);
