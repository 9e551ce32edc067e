/* A driver that only describes GPUs. FAKE_GPU is their name; FAKE_CAPABILITY is as in 75. */
#include <stdlib.h>
#include <string.h>

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

int cuInit(unsigned flags) {
    if (setting("FAKE_STATUS") < 0) abort();
    return setting("FAKE_STATUS");
}
int cuDriverGetVersion(int *version) { *version = 11040; return 0; }
int cuDeviceGetCount(int *count) { *count = setting("FAKE_COUNT"); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, getenv("FAKE_GPU"), size - 1); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)16 << 30; return 0; }
int cuDeviceGetAttribute(int *value, int key, int device) {
    *value = key == 75 ? setting("FAKE_CAPABILITY") / 10 : setting("FAKE_CAPABILITY") % 10;
    return 0;
}
