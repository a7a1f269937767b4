// A stand-in for libcuda. It is compiled against NVIDIA's own header, so names, constants and layouts are the real ones.
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int (*Launched)(const char* entry, unsigned blocks, unsigned threads, void* stream, void** parameters);
typedef struct { char entry[256]; int shared_limit; } Function;

Launched on_launch;
int capturing, modules_loaded;
static CUcontext const primary = (CUcontext)0x7000dead0000;
static _Thread_local CUcontext current, below;
static _Thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult unsafe_call(void) {
    if (current != primary) return CUDA_ERROR_INVALID_CONTEXT;
    return capturing && mode != CU_STREAM_CAPTURE_MODE_RELAXED ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return flags; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { *device = ordinal; return CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int length, CUdevice device) { strncpy(name, "Mock", length); return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { *context = primary; return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { below = current; current = context; return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { *context = current; current = below; return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { *context = current; return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { current = context; return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char** text) { *text = "the mock said no"; return CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; return CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; return CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; return CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 2619000; return CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 5120; return CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 50 << 20; return CUDA_SUCCESS;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* other) {
    CUstreamCaptureMode old = mode;
    mode = *other;
    *other = old;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
    if (flags != (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) return CUDA_ERROR_INVALID_VALUE;
    *address = memset(malloc(bytes), 0xff, bytes);
    return unsafe_call();
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned flags) {
    *address = (uintptr_t)host;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    if (memcmp(image, "\177ELF", 4)) return CUDA_ERROR_INVALID_IMAGE;
    *module = (CUmodule)primary;
    modules_loaded++;
    return unsafe_call();
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module, const char* entry) {
    if (module != (CUmodule)primary) return CUDA_ERROR_INVALID_HANDLE;
    Function* function = (Function*)calloc(1, sizeof(Function));
    strncpy(function->entry, entry, sizeof(function->entry) - 1);
    function->shared_limit = 48 * 1024;
    *handle = (CUfunction)function;
    return unsafe_call();
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
    ((Function*)function)->shared_limit = value;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** parameters, void** extra) {
    Function* function = (Function*)handle;
    if (current != primary) return CUDA_ERROR_INVALID_CONTEXT;
    if (extra || config->numAttrs || config->attrs || config->gridDimX == 0) return CUDA_ERROR_INVALID_VALUE;
    if (config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ != 1) return CUDA_ERROR_INVALID_VALUE;
    if (config->sharedMemBytes > function->shared_limit) return CUDA_ERROR_INVALID_VALUE;
    if (!on_launch) return CUDA_SUCCESS;
    return on_launch(function->entry, config->gridDimX, config->blockDimX, config->hStream, parameters);
}
