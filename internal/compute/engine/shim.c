// Tensors that stay on a device, and the choice of a plugin's device.
#include <dlfcn.h>
#include <string.h>

#include "ortapi.h"

void *const *ortAPI;
static void *environment;

#define TRY(call) do { void *status = call; if (status) return status; } while (0)

// The library and its environment are singletons, so these are the binding's own.
int attachRuntime(const char *library) {
  enum { version = 24, fatalOnly = 4 };
  typedef struct { void *const *(*GetApi)(uint32_t); } base;
  void *handle = dlopen(library, RTLD_LAZY);
  const base *(*getBase)(void) = handle ? dlsym(handle, "OrtGetApiBase") : NULL;
  return getBase && (ortAPI = getBase()->GetApi(version)) && !ORT(CreateEnv, void *, int, const char *, void **)(fatalOnly, "stoker", &environment);
}

const char *statusText(void *status) { return ORT(GetErrorMessage, const char *, void *)(status); }
void releaseStatus(void *status) { ORT(ReleaseStatus, void, void *)(status); }

void *findWebGPU(void **device, int *isGPU, const char **vendor, const char **description) {
  enum { gpu = 1 };
  void **devices;
  size_t count;
  TRY(ORT(GetEpDevices, void *, void *, void ***, size_t *)(environment, &devices, &count));
  for (size_t i = 0; i < count && !*isGPU; i++) {
    if (strcmp(ORT(EpDevice_EpName, const char *, void *)(devices[i]), "WebGpuExecutionProvider")) continue;
    void *hardware = ORT(EpDevice_Device, void *, void *)(*device = devices[i]);
    *isGPU = ORT(HardwareDevice_Type, int, void *)(hardware) == gpu;
    *vendor = ORT(HardwareDevice_Vendor, const char *, void *)(hardware);
    *description = ORT(GetKeyValue, const char *, void *, const char *)(ORT(HardwareDevice_Metadata, void *, void *)(hardware), "Description");
  }
  return NULL;
}

void *useWebGPU(void *options, void *device) {
  return ORT(SessionOptionsAppendExecutionProvider_V2, void *, void *, void *, void **, size_t, void *, void *, size_t)(
      options, environment, &device, 1, NULL, NULL, 0);
}

// allocatorOf allocates where the session wants one of its inputs.
void *allocatorOf(void *session, size_t input, size_t inputs, allocator **result, int *onHost) {
  enum { cpu = 0 };
  void *places[inputs];
  int type;
  TRY(ORT(SessionGetMemoryInfoForInputs, void *, void *, void **, size_t)(session, places, inputs));
  ORT(MemoryInfoGetDeviceType, void, void *, int *)(places[input], &type);
  *onHost = type == cpu;
  return ORT(CreateAllocator, void *, void *, void *, allocator **)(session, places[input], result);
}

void releaseAllocator(allocator *a) { ORT(ReleaseAllocator, void, allocator *)(a); }

typedef struct { allocator base, *real; } reserving;
static void *reserve(allocator *a, size_t bytes) { return ((reserving *)a)->real->Reserve(((reserving *)a)->real, bytes); }

// Lasting memory is kept out of the arena, which would round it up to a power of two. An allocator throws when it has no
// memory, so it is only ever called through the API, which catches.
void *allocate(allocator *a, int lasting, size_t bytes, void **data) {
  reserving outsideArena = {{.version = a->version, .Alloc = reserve}, a};
  return ORT(AllocatorAlloc, void *, allocator *, size_t, void **)(lasting ? &outsideArena.base : a, bytes, data);
}

void deallocate(allocator *a, void *data) { a->Free(a, data); }

// newValue fails if the shape takes more than the bytes.
void *newValue(allocator *a, void *data, size_t bytes, int type, const int64_t *shape, size_t rank, void **value) {
  return ORT(CreateTensorWithDataAsOrtValue, void *, const void *, void *, size_t, const int64_t *, size_t, int, void **)(
      a->Info(a), data, bytes, shape, rank, type, value);
}

void releaseValue(void *value) { ORT(ReleaseValue, void, void *)(value); }
