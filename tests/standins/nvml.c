/* A stand-in for libnvidia-ml.so.1, for the real pynvml to load. Its structs have the layouts that
 * nvml.h gives, because one that agreed with pynvml would hide pynvml's mistakes.
 *
 * nvmlInit reads the machine from the file "machine" in the folder $STANDIN_NVML, one item a line:
 *   driver VERSION | cuda NUMBER | init_error CODE | init_ms MILLISECONDS | crash | chatter
 *   gpu MAJOR MINOR MIB ERROR MIG SET_MODE_ERROR NAME     (MIB below 0: not supported)
 *   slice GPU_INSTANCE MIB [PROFILE]                      (of the last gpu)
 *   fact NAME NUMBER        (of the last gpu; one that is not given is not supported, and a
 *                            negative number is an error's code)
 * Each init adds a byte to the file "inits" there. GPU n's compute mode is in the file "mode.n",
 * and its persistence mode in "persistence.n".
 * The file "reading.n" has GPU n's per cent of use, MiB in use, joules and watts; one that is below 0
 * or not given is not supported. The slice of GPU instance i has the file of n + 100 i.
 * With -DOLD_DRIVER it lacks the functions that old drivers lack.
 */
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, VERSION_MISMATCH = 25, MOST = 64, SLICES = 8 };

typedef struct device {
    int index, major, minor, error, mig, set_mode_error, instance, compute_instance, slice_count, fabric_queries;
    long mib;
    char name[96];
    struct device *slices;
    char facts[1024];
} device;

typedef struct {
    char legacy[16];
    unsigned domain, bus, slot, device_id, subsystem_id;
    char bus_id[32];
} pci_info;

typedef struct {
    unsigned long long total, free, used;
} memory_info;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} memory_info_v2;

typedef struct {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
} process_info;

static device gpus[MOST], slices[MOST][SLICES];
static int count, cuda;
static char driver[80];

static FILE *open_file(const char *pattern, int index, const char *how) {
    char name[64], path[4096];
    snprintf(name, sizeof name, pattern, index);
    snprintf(path, sizeof path, "%s/%s", getenv("STANDIN_NVML"), name);
    return fopen(path, how);
}

static void add_gpu(const char *text) {
    device *gpu = &gpus[count];
    *gpu = (device){.index = count, .slices = slices[count]};
    sscanf(text, "%d %d %ld %d %d %d %95[^\n]", &gpu->major, &gpu->minor, &gpu->mib, &gpu->error,
           &gpu->mig, &gpu->set_mode_error, gpu->name);
    count++;
}

static void add_slice(const char *text) {
    device *gpu = &gpus[count - 1], *slice = &gpu->slices[gpu->slice_count++];
    char profile[20] = "";
    sscanf(text, "%d %ld %19s", &slice->instance, &slice->mib, profile);
    snprintf(slice->name, sizeof slice->name, "%.60s MIG %s", gpu->name, profile);
    slice->index = gpu->index, slice->compute_instance = 0;
    for (device *other = gpu->slices; other < slice; other++)
        slice->compute_instance += other->instance == slice->instance;
}

int nvmlInitWithFlags(unsigned flags) {
    char line[256];
    int error = OK, milliseconds = 0;
    FILE *inits = open_file("inits", 0, "a"), *machine = open_file("machine", 0, "r");
    if (inits) fputc('.', inits), fclose(inits);
    if (!machine) return DRIVER_NOT_LOADED;
    for (count = 0; fgets(line, sizeof line, machine);) {
        sscanf(line, "driver %79s", driver);
        sscanf(line, "cuda %d", &cuda);
        sscanf(line, "init_error %d", &error);
        sscanf(line, "init_ms %d", &milliseconds);
        if (!strncmp(line, "gpu ", 4)) add_gpu(line + 4);
        if (!strncmp(line, "slice ", 6)) add_slice(line + 6);
        if (!strncmp(line, "fact ", 5)) strcat(gpus[count - 1].facts, line + 4);
        if (!strcmp(line, "crash\n")) raise(SIGSEGV);
        if (!strcmp(line, "chatter\n")) puts("NVRM: a remark"), fflush(stdout);
    }
    fclose(machine);
    sleep(milliseconds / 1000), usleep(milliseconds % 1000 * 1000);
    return error;
}

const char *nvmlErrorString(int code) { return "Stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "%s", driver); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **out) { *out = &gpus[index]; return gpus[index].error; }
int nvmlDeviceGetName(device *gpu, char *out, unsigned size) { snprintf(out, size, "%s", gpu->name); return OK; }

int nvmlDeviceGetHandleByUUID(const char *uuid, device **out) {
    int index;
    for (index = 0; index < count; index++)
        if (gpus[index].error) return gpus[index].error; /* Any lost card fails the search. */
    if (sscanf(uuid, "GPU-00000000-0000-0000-0000-%d", &index) != 1 || index >= count) return NOT_FOUND;
    return nvmlDeviceGetHandleByIndex_v2(index, out);
}

int nvmlDeviceGetPciInfo_v3(device *gpu, pci_info *out) {
    snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", 0x1A + gpu->index);
    return OK;
}

enum { BUSY, USED, JOULES, WATTS, RESERVED_MIB = 512 };

static long reading(device *gpu, int which) {
    long numbers[] = {-1, -1, -1, -1};
    FILE *file = open_file("reading.%d", gpu->index + 100 * gpu->instance, "r");
    if (file) fscanf(file, "%ld %ld %ld %ld", numbers, numbers + 1, numbers + 2, numbers + 3), fclose(file);
    return numbers[which];
}

int nvmlDeviceGetMemoryInfo(device *gpu, memory_info *out) {
    long used = reading(gpu, USED) < 0 ? 0 : reading(gpu, USED);
    *out = (memory_info){.total = gpu->mib << 20, .free = 1, .used = (used + RESERVED_MIB) << 20};
    return gpu->mib < 0 ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMemoryInfo_v2(device *gpu, memory_info_v2 *out) {
    memory_info first;
    int error = nvmlDeviceGetMemoryInfo(gpu, &first);
    if (out->version != (2 << 24 | sizeof *out)) return VERSION_MISMATCH;
    out->total = first.total, out->reserved = RESERVED_MIB << 20, out->used = first.used - out->reserved;
    return error;
}

int nvmlDeviceGetUtilizationRates(device *gpu, unsigned *out) {
    out[0] = reading(gpu, BUSY), out[1] = 7;
    return gpu->mig || reading(gpu, BUSY) < 0 ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetTotalEnergyConsumption(device *gpu, unsigned long long *out) {
    *out = reading(gpu, JOULES) * 1000;
    return reading(gpu, JOULES) < 0 ? NOT_SUPPORTED : OK;
}

static int fact(device *gpu, const char *name, unsigned *out);

int nvmlDeviceGetPowerUsage(device *gpu, unsigned *out) {
    if (!fact(gpu, "power_error", out)) return *out;
    *out = reading(gpu, WATTS) * 1000;
    return reading(gpu, WATTS) < 0 ? NOT_SUPPORTED : OK;
}

static int setting(const char *pattern, device *gpu, int otherwise) {
    FILE *file = open_file(pattern, gpu->index, "r");
    if (file) otherwise = fgetc(file) - '0', fclose(file);
    return otherwise;
}

static int change(const char *pattern, device *gpu, unsigned value) {
    FILE *file = open_file(pattern, gpu->index, "w");
    fputc('0' + value, file);
    fclose(file);
    return OK;
}

int nvmlDeviceGetComputeMode(device *gpu, unsigned *out) { *out = setting("mode.%d", gpu, 0); return OK; }
int nvmlDeviceGetPersistenceMode(device *gpu, unsigned *out) { *out = setting("persistence.%d", gpu, 1); return OK; }

int nvmlDeviceSetPersistenceMode(device *gpu, unsigned on) {
    return strstr(gpu->facts, " never_persistent ") ? NOT_SUPPORTED : change("persistence.%d", gpu, on);
}

int nvmlDeviceGetUUID(device *gpu, char *out, unsigned size) {
    snprintf(out, size, "%s-00000000-0000-0000-%04d-%012d", gpu->slices ? "GPU" : "MIG", gpu->instance * 10 + gpu->compute_instance, gpu->index);
    return OK;
}

int nvmlDeviceSetComputeMode(device *gpu, unsigned mode) {
    if (gpu->set_mode_error) return gpu->set_mode_error;
    /* Without persistence mode, it would be gone when this process ends. */
    return setting("persistence.%d", gpu, 1) ? change("mode.%d", gpu, mode) : OK;
}

static int fact(device *gpu, const char *name, unsigned *out) {
    char key[64];
    int length = snprintf(key, sizeof key, " %s ", name);
    char *found = strstr(gpu->facts, key);
    int number = found ? atoi(found + length) : -NOT_SUPPORTED;
    if (number < 0) return -number;
    *out = number;
    return OK;
}

static int wide_fact(device *gpu, const char *name, unsigned long long *out) {
    unsigned number = 0;
    int error = fact(gpu, name, &number);
    *out = number;
    return error;
}

int nvmlDeviceGetMinorNumber(device *gpu, unsigned *out) { *out = gpu->index; fact(gpu, "minor", out); return OK; }

/* Link n is up or down by the fact "nvlink_n". The fact "peer" is the card that link 0 leads to. */
int nvmlDeviceGetNvLinkState(device *gpu, unsigned link, unsigned *out) {
    char name[32];
    if (link >= 18) return INVALID_ARGUMENT;
    if (!link && !fact(gpu, "peer", out)) return *out = 1, OK;
    snprintf(name, sizeof name, "nvlink_%u", link);
    return fact(gpu, name, out);
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(device *gpu, unsigned link, pci_info *out) {
    unsigned peer = 0;
    fact(gpu, "peer", &peer);
    return nvmlDeviceGetPciInfo_v3(&gpus[peer], out);
}

/* The fact "busy" is the pid of the one process on the card. */
int nvmlDeviceGetComputeRunningProcesses_v2(device *gpu, unsigned *processes, process_info *out) {
    unsigned pid = 0;
    int error = fact(gpu, "busy", &pid);
    *processes = !error;
    if (error) return error == NOT_SUPPORTED ? OK : error;
    return out ? (*out = (process_info){pid, 1, -1, -1}, OK) : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device *gpu, unsigned *processes, process_info *out) {
    return nvmlDeviceGetComputeRunningProcesses_v2(gpu, processes, out);
}

int nvmlDeviceGetCurrPcieLinkWidth(device *gpu, unsigned *out) { return fact(gpu, "link_width", out); }
int nvmlDeviceGetMaxPcieLinkWidth(device *gpu, unsigned *out) { return fact(gpu, "slot_width", out); }
int nvmlDeviceGetRetiredPagesPendingStatus(device *gpu, unsigned *out) { return fact(gpu, "retirement_pending", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(device *gpu, unsigned long long *out) { return wide_fact(gpu, "slowdown", out); }

int nvmlDeviceGetTotalEccErrors(device *gpu, int uncorrected, int aggregate, unsigned long long *out) {
    if (!uncorrected || aggregate) return *out = 1000, OK; /* These are no sign of a fault now. */
    return wide_fact(gpu, "volatile_uncorrectable", out);
}

int nvmlDeviceGetRetiredPages(device *gpu, int double_bit, unsigned *pages, void *addresses) {
    int error = fact(gpu, "retired_pages", pages);
    *pages = (*pages + double_bit) / 2;
    return error;
}

#ifndef OLD_DRIVER
typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    unsigned type, status;
    unsigned long long value;
} field_value;

typedef struct {
    unsigned char cluster[16];
    unsigned status, clique;
    unsigned char state, padding[3];
} fabric_info;

typedef struct {
    unsigned version;
    fabric_info info;
    unsigned health_mask;
    unsigned char health_summary; /* only in version 3 */
} fabric_info_v3;

/* The struct is the flag alone. With the fact "versioned" a version comes first, as in DCGM's header. */
int nvmlDeviceGetUnrepairableMemoryFlag_v1(device *gpu, unsigned *out) {
    if (strstr(gpu->facts, " versioned ") && *out++ != (1 << 24 | 2 * sizeof *out)) return VERSION_MISMATCH;
    return fact(gpu, "unrepairable", out);
}

int nvmlDeviceGetFieldValues(device *gpu, int fields, field_value *out) {
    for (int i = 0; i < fields; i++) {
        out[i].value = 1; /* With a bad status it means nothing. */
        out[i].status = out[i].id == 230 ? wide_fact(gpu, "recovery_action", &out[i].value) : NOT_SUPPORTED;
        if (out[i].status) out[i].value = 1;
    }
    return OK;
}

int nvmlDeviceGetRemappedRows(device *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = 2;
    fact(gpu, "remap_pending", pending);
    return gpu->slice_count ? NOT_SUPPORTED : fact(gpu, "remap_failed", failed);
}

/* After each init, registration is in progress for as many queries as the fact "registering" says. */
int nvmlDeviceGetGpuFabricInfo(device *gpu, fabric_info *out) {
    unsigned state = 0, cluster = 0, registering = 0;
    int error = fact(gpu, "fabric_state", &state);
    fact(gpu, "registering", &registering);
    if (gpu->fabric_queries++ < registering) state = 2;
    fact(gpu, "fabric_status", &out->status);
    fact(gpu, "clique", &out->clique);
    fact(gpu, "cluster", &cluster);
    out->state = state, out->cluster[15] = cluster;
    memset(out->padding, 0xAA, sizeof out->padding);
    return error;
}

/* Only a driver with the fact "health_summary" knows version 3. */
int nvmlDeviceGetGpuFabricInfoV(device *gpu, fabric_info_v3 *out) {
    unsigned summary;
    if (!fact(gpu, "health_summary", &summary) && out->version == (3 << 24 | sizeof *out))
        out->health_summary = summary;
    else if (out->version != (2 << 24 | offsetof(fabric_info_v3, health_summary)))
        return VERSION_MISMATCH;
    fact(gpu, "health_mask", &out->health_mask);
    return nvmlDeviceGetGpuFabricInfo(gpu, &out->info);
}

/* These two are of the whole host, and come from its first GPU's facts. */
int nvmlSystemGetConfComputeState(unsigned *out) { return fact(gpus, "confidential", &out[1]); }
int nvmlSystemGetConfComputeGpusReadyState(unsigned *out) { return fact(gpus, "attested", out); }

int nvmlDeviceGetVirtualizationMode(device *gpu, unsigned *out) { return fact(gpu, "virtualization", out); }

int nvmlDeviceGetCurrentClocksEventReasons(device *gpu, unsigned long long *out) { return wide_fact(gpu, "slowdown", out); }
int nvmlSystemGetCudaDriverVersion(int *out) { *out = cuda; return OK; }
int nvmlDeviceGetMaxMigDeviceCount(device *gpu, unsigned *out) { *out = SLICES; return OK; }
int nvmlDeviceGetComputeInstanceId(device *slice, unsigned *out) { *out = slice->compute_instance; return OK; }
int nvmlDeviceGetGpuInstanceId(device *slice, unsigned *out) { *out = slice->instance; return OK; }

int nvmlDeviceGetCudaComputeCapability(device *gpu, int *major, int *minor) {
    *major = gpu->major, *minor = gpu->minor;
    return OK;
}

int nvmlDeviceGetMigMode(device *gpu, unsigned *current, unsigned *pending) {
    *current = *pending = gpu->mig;
    return gpu->major < 8 ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device *gpu, unsigned index, device **out) {
    *out = &gpu->slices[index];
    return index < gpu->slice_count ? OK : NOT_FOUND;
}
#endif
