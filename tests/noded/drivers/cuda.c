/* A stand-in for libcuda. It knows one MIG instance, and puts the GPU at 0000:C1:00 first. */
#include <stdlib.h>
#include <string.h>

static const char *bus(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!strcmp(visible, "MIG-bbbb") || !strcmp(visible, "1")) return "0000:3B:00.0";
    return strcmp(visible, "0") ? NULL : "0000:C1:00.0";
}

int cuInit(unsigned flags) { return bus() ? 0 : 100; }
int cuDeviceGetPCIBusId(char *out, int size, int device) { return strcpy(out, bus()), 0; }
