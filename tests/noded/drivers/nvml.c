/* A stand-in for libnvidia-ml, behind the real Python binding.
 *
 * GPU n is at 0000:4n:00, has the UUID GPU-aaaa-n, and the minor number n ^ 1: GPU 0 is gpu-1.
 *
 * Knobs of device 0, for the whole driver:
 *   gpus (2)      how many there are
 *   init (0)      what nvmlInit returns, such as 9 while the driver is away
 *   version (1)   the kernel module's. A library built with another -DVERSION cannot start
 *   root (1)      0 refuses the calls that need privileges
 * Knobs of GPU n:
 *   mig (0)       how many MIG instances it has, up to 7. Instance k has the GPU instance id 7 + k,
 *                 the UUID MIG-bbbb-n-k, and the DRA name gpu-<minor>-mig-1g10gb-19-k
 *   first (7)     the first of those ids
 *   status (0)    what asking for its handle returns, and every query: 15 is lost, 999 unknown
 *   queries (0)   what the health queries return, although it has a handle
 *   rows (0)      what the query for remapped rows alone returns
 *   inforom (0)   what the query for its serial number returns
 *   hang (0)      1 blocks that query
 *   gone (0)      1 takes it off the list, which shifts the indexes of the others
 *   xid           sends one event, for the GPU instance `instance` (none). The agent listens only
 *                 where it reads no kernel log
 *   action, pending, failed, ecc, slowdown, width, links, persistent, busy: see the functions
 *
 * While NVML is open, the process has a shared lock on $KNOBS/open.0, if that exists, and adds a
 * byte to it each time. As in the real library, nvmlShutdown does not close everything.
 */
#include <fcntl.h>
#include <sys/file.h>

#include "knobs.h"

#ifndef VERSION
#define VERSION 1
#endif

/* A handle is the GPU's number plus one. That of MIG instance k has k + 1 in its second byte. */
#define GPU ((handle & 0xff) - 1)
#define SLOT ((handle >> 8) - 1)
#define STATUS (knob("status", GPU, 0) ?: knob("queries", GPU, 0))
#define GIVE(out, name, otherwise) (*(out) = knob(name, GPU, otherwise), STATUS)

enum { INVALID = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TIMEOUT = 10, MISMATCH = 18 };

struct pci { char legacy[16]; unsigned domain, bus, device; };
struct field { unsigned id, scope; long long time, latency; unsigned type, status, value; };
struct event { long handle; unsigned long long type, data; unsigned instance, compute; };
struct instance { long parent; unsigned id, profile, start, size; };

int nvmlInitWithFlags(unsigned flags) {
    char path[4096];
    int file = open(knob_path(path, "open", 0), O_WRONLY | O_APPEND);
    if (file >= 0 && (flock(file, LOCK_SH) || write(file, ".", 1) != 1)) abort();
    return knob("version", 0, 1) != VERSION ? MISMATCH : knob("init", 0, 0);
}

int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int status) { return "stand-in error"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 0;
    for (long gpu = 0; gpu < knob("gpus", 0, 2); gpu++) *count += !knob("gone", gpu, 0);
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    long gpu = 0;
    while (knob("gone", gpu, 0) || index--) gpu++;
    return *handle = gpu + 1, knob("status", gpu, 0);
}

int nvmlDeviceGetPciInfo_v3(long handle, struct pci *pci) {
    return pci->bus = 0x40 + GPU, knob("status", GPU, 0);
}

int nvmlDeviceGetMinorNumber(long handle, unsigned *minor) { return *minor = GPU ^ 1, 0; }

int nvmlDeviceGetName(long handle, char *name, unsigned size) {
    return strcpy(name, SLOT < 0 ? "H100" : "H100 MIG 1g.10gb"), 0;
}

int nvmlDeviceGetUUID(long handle, char *uuid, unsigned size) {
    return snprintf(uuid, size, SLOT < 0 ? "GPU-aaaa-%ld" : "MIG-bbbb-%ld-%ld", GPU, SLOT), 0;
}

int nvmlDeviceGetSerial(long handle, char *serial, unsigned size) {
    return snprintf(serial, size, "1650%ld", GPU), knob("inforom", GPU, 0);
}

int nvmlDeviceGetMigMode(long handle, unsigned *current, unsigned *pending) {
    return *current = *pending = knob("mig", GPU, 0) > 0, STATUS;
}

int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *count) { return *count = 7, 0; }

/* The list has gaps: it is filled from its end. */
int nvmlDeviceGetMigDeviceHandleByIndex(long handle, unsigned index, long *mig) {
    long slot = (long)index - 7 + knob("mig", GPU, 0);
    return slot < 0 ? NOT_FOUND : (*mig = handle | (slot + 1) << 8, 0);
}

int nvmlDeviceGetGpuInstanceId(long handle, unsigned *id) {
    return *id = knob("first", GPU, 7) + SLOT, 0;
}

int nvmlDeviceGetComputeInstanceId(long handle, unsigned *id) { return *id = 0, 0; }

int nvmlDeviceGetGpuInstanceById(long handle, unsigned id, long *instance) {
    *instance = handle | (id - knob("first", GPU, 7) + 1) << 8;
    return knob("root", 0, 1) ? 0 : NO_PERMISSION;
}

int nvmlGpuInstanceGetInfo(long handle, struct instance *info) {
    *info = (struct instance){handle & 0xff, knob("first", GPU, 7) + SLOT, 19, SLOT, 1};
    return 0;
}

int nvmlDeviceGetFieldValues(long handle, int count, struct field *field) {
    field->status = field->id == 230 ? GIVE(&field->value, "action", 0) : NOT_SUPPORTED;
    return 0;
}

int nvmlDeviceGetRemappedRows(long handle, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    while (knob("hang", GPU, 0)) usleep(10000);
    if (knob("mig", GPU, 0)) return NOT_SUPPORTED;
    return knob("rows", GPU, 0) ?: GIVE(pending, "pending", 0) | GIVE(failed, "failed", 0);
}

int nvmlDeviceGetRetiredPagesPendingStatus(long handle, unsigned *pending) { return NOT_SUPPORTED; }

int nvmlDeviceGetTotalEccErrors(long handle, int kind, int counter, unsigned long long *count) {
    return kind == 1 && counter == 0 ? GIVE(count, "ecc", 7) : INVALID;
}

/* Only the older name, as in drivers before 535. The default is the power cap. */
int nvmlDeviceGetCurrentClocksThrottleReasons(long handle, unsigned long long *reasons) {
    return GIVE(reasons, "slowdown", 0x4);
}

int nvmlDeviceGetCurrPcieLinkWidth(long handle, unsigned *width) { return GIVE(width, "width", 16); }
int nvmlDeviceGetPersistenceMode(long handle, unsigned *on) { return GIVE(on, "persistent", 1); }
int nvmlDeviceGetUtilizationRates(long handle, unsigned *rates) { return GIVE(rates, "busy", 0); }

int nvmlDeviceGetNvLinkState(long handle, unsigned link, unsigned *up) {
    return link < 4 ? (*up = knob("links", GPU, 0x7) >> link & 1, STATUS) : INVALID;
}

/* A set holds one GPU's handle. */
int nvmlEventSetCreate(long **set) { return *set = calloc(1, sizeof(long)), 0; }
int nvmlDeviceRegisterEvents(long handle, unsigned long long types, long *set) {
    return *set = handle, STATUS;
}

int nvmlEventSetWait_v2(long *set, struct event *event, unsigned milliseconds) {
    char path[4096];
    long handle = *set;
    usleep(20000);
    if (!(event->data = knob("xid", GPU, 0))) return TIMEOUT;
    event->handle = handle, event->type = 8;
    event->instance = event->compute = knob("instance", GPU, 0xffffffff);
    return unlink(knob_path(path, "xid", GPU));
}
