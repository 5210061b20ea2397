/* The simulated calls that look back in time: per-process samples and accounting records. */
#include <time.h>

#include "session.h"

#define ACCOUNTING_BUFFER_SIZE 4000

/* Setting the mode lasts as long as the client does: a scenario is never written to. */
static bool switched_on[GPU_LIMIT];

static bool accounting_is_on(const struct call *call)
{
    return call->gpu->accounting || switched_on[call->index];
}

EXPORTED nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                                      unsigned int *count, unsigned long long since_us)
{
    (void)since_us;
    ENTER("samples", device, AS_COUNTED);
    if (call.gpu->mig)
        return NVML_ERROR_NOT_SUPPORTED;
    unsigned int room = samples ? *count : 0, found = 0;
    for (size_t i = 0; i < scenario.process_count; i++) {
        const struct sim_process *process = &scenario.processes[i];
        if (process->util && process_is_listed(process, call.index) && found++ < room)
            samples[found - 1] = (nvmlProcessUtilizationSample_t){.pid = (unsigned int)process->pid,
                                                                  .timeStamp = (uint64_t)time(NULL) * 1000000,
                                                                  .smUtil = (unsigned int)process->util};
    }
    *count = found;
    return !found ? NVML_ERROR_NOT_FOUND : found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

EXPORTED nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t *mode)
{
    ENTER("persistence", device, AS_COUNTED);
    *mode = call.gpu->persistence ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return NVML_SUCCESS;
}

EXPORTED nvmlReturn_t nvmlDeviceGetAccountingMode(nvmlDevice_t device, nvmlEnableState_t *mode)
{
    ENTER("accounting_mode", device, AS_COUNTED);
    if (refuses_as_mig_parent(&call))
        return NVML_ERROR_NOT_SUPPORTED;
    *mode = accounting_is_on(&call) ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return NVML_SUCCESS;
}

EXPORTED nvmlReturn_t nvmlDeviceSetAccountingMode(nvmlDevice_t device, nvmlEnableState_t mode)
{
    ENTER("set_accounting", device, AS_COUNTED);
    switched_on[call.index] = mode == NVML_FEATURE_ENABLED;
    return NVML_SUCCESS;
}

EXPORTED nvmlReturn_t nvmlDeviceGetAccountingBufferSize(nvmlDevice_t device, unsigned int *size)
{
    ENTER("accounting_size", device, AS_COUNTED);
    *size = ACCOUNTING_BUFFER_SIZE;
    return accounting_is_on(&call) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

EXPORTED nvmlReturn_t nvmlDeviceGetAccountingPids(nvmlDevice_t device, unsigned int *count, unsigned int *pids)
{
    ENTER("accounting_pids", device, AS_COUNTED);
    if (!accounting_is_on(&call))
        return NVML_ERROR_NOT_SUPPORTED;
    unsigned int room = *count, found = 0;
    for (size_t i = 0; i < scenario.record_count; i++)
        if (scenario.records[i].gpu == call.index && found++ < room)
            pids[found - 1] = (unsigned int)scenario.records[i].pid;
    *count = found;
    return found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

EXPORTED nvmlReturn_t nvmlDeviceGetAccountingStats(nvmlDevice_t device, unsigned int pid, nvmlAccountingStats_t *stats)
{
    ENTER("accounting_stats", device, AS_COUNTED);
    if (!accounting_is_on(&call))
        return NVML_ERROR_NOT_SUPPORTED;
    for (size_t i = scenario.record_count; i-- > 0;) {
        const struct sim_record *record = &scenario.records[i];
        if (record->gpu != call.index || record->pid != pid)
            continue;
        *stats = (nvmlAccountingStats_t){.gpuUtilization = (unsigned int)record->util,
                                         .maxMemoryUsage = record->max_mem,
                                         .time = record->time_ms,
                                         .startTime = record->start_us,
                                         .isRunning = record->time_ms == 0};
        return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}
