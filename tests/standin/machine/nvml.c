// A libnvidia-ml.so.1 that answers from files, so that a test can say what a GPU looks like.
//
// $STANDIN_NVML/UUID holds "total reserved used utilisation", and then "kind pid bytes" for each
// process, where the kind is c for compute or g for graphics. A utilisation of -1 is unsupported.
// It has no call that finds a device by its number. Its lists of processes are those of drivers
// 535.43 to 535.86, whose version 3 has larger entries than any other driver's.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE, GPU_IS_LOST = 15 };
enum { MOST_PROCESSES = 32 };

typedef unsigned long long Bytes;
typedef struct { unsigned version; Bytes total, reserved, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; Bytes bytes; unsigned gpu_instance, compute_instance; } Process;
typedef struct { Process process; Bytes protected_bytes; } LargerProcess;

typedef struct {
    Memory memory;
    int utilization;
    unsigned count;
    Process processes[MOST_PROCESSES];
} Gpu;

// A device's handle is the path of its file. Only processes of one kind are kept.
static int read_gpu(const char *device, char wanted, Gpu *gpu) {
    FILE *file = fopen(device, "r");
    if (!file) return GPU_IS_LOST;
    memset(gpu, 0, sizeof *gpu);
    Memory *memory = &gpu->memory;
    int found = fscanf(file, "%llu %llu %llu %d", &memory->total, &memory->reserved, &memory->used, &gpu->utilization);
    memory->free = memory->total - memory->reserved - memory->used;
    char kind;
    Process process = {0};
    while (gpu->count < MOST_PROCESSES && fscanf(file, " %c %u %llu", &kind, &process.pid, &process.bytes) == 3) {
        if (kind == wanted) gpu->processes[gpu->count++] = process;
    }
    fclose(file);
    return found == 4 ? SUCCESS : GPU_IS_LOST;
}

static int list(const char *device, char kind, unsigned *count, void *entries, size_t entry_size) {
    Gpu gpu;
    int result = read_gpu(device, kind, &gpu);
    if (result != SUCCESS) return result;
    unsigned room = *count;
    *count = gpu.count;
    if (room < gpu.count) return INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < gpu.count; at++) {
        LargerProcess entry = {.process = gpu.processes[at]};
        memcpy((char *)entries + at * entry_size, &entry, entry_size);
    }
    return SUCCESS;
}

int nvmlInit_v2(void) { return getenv("STANDIN_NVML") ? SUCCESS : UNINITIALIZED; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetHandleByUUID(const char *uuid, char **device) {
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STANDIN_NVML"), uuid);
    *device = path;
    return access(path, R_OK) ? NOT_FOUND : SUCCESS;
}

int nvmlDeviceGetName(const char *device, char *name, unsigned length) {
    snprintf(name, length, "Stand-in");
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const char *device, Memory *memory) {
    if (memory->version != (sizeof(Memory) | 2 << 24)) return INVALID_ARGUMENT;
    Gpu gpu;
    int result = read_gpu(device, 0, &gpu);
    if (result == SUCCESS) *memory = gpu.memory;
    return result;
}

int nvmlDeviceGetUtilizationRates(const char *device, Utilization *rates) {
    Gpu gpu;
    int result = read_gpu(device, 0, &gpu);
    if (result != SUCCESS) return result;
    *rates = (Utilization){.gpu = gpu.utilization};
    return gpu.utilization < 0 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v2(const char *device, unsigned *count, Process *processes) {
    return list(device, 'c', count, processes, sizeof *processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v2(const char *device, unsigned *count, Process *processes) {
    return list(device, 'g', count, processes, sizeof *processes);
}

int nvmlDeviceGetComputeRunningProcesses_v3(const char *device, unsigned *count, LargerProcess *processes) {
    return list(device, 'c', count, processes, sizeof *processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(const char *device, unsigned *count, LargerProcess *processes) {
    return list(device, 'g', count, processes, sizeof *processes);
}
