/* The simulated gauges, counters and XID events. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "session.h"

#define PCIE_SAMPLING_US 20000
#define EVENT_POLL_MS 20

/* A value of `na` is one that this card does not support. */
#define ANSWER(place, value)                 \
    if ((value) == ALL_ONES)                 \
        return NVML_ERROR_NOT_SUPPORTED;     \
    *(place) = (__typeof__(*(place)))(value); \
    return NVML_SUCCESS

EXPORTED nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned int *milliwatts)
{
    ENTER("power", device, AS_COUNTED);
    ANSWER(milliwatts, call.gpu->watts == ALL_ONES ? ALL_ONES : call.gpu->watts * 1000);
}

EXPORTED nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned int *milliwatts)
{
    ENTER("limit", device, AS_COUNTED);
    ANSWER(milliwatts, call.gpu->limit_watts == ALL_ONES ? ALL_ONES : call.gpu->limit_watts * 1000);
}

EXPORTED nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t device, unsigned int *percent)
{
    ENTER("fan", device, AS_COUNTED);
    ANSWER(percent, call.gpu->fan);
}

EXPORTED nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *mask)
{
    ENTER("throttle", device, AS_COUNTED);
    ANSWER(mask, call.gpu->throttle);
}

EXPORTED nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned int *megahertz)
{
    ENTER("clock", device, AS_COUNTED);
    ANSWER(megahertz, type == NVML_CLOCK_MEM ? call.gpu->mem_clock : call.gpu->sm_clock);
}

EXPORTED nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned int *celsius)
{
    (void)sensor;
    ENTER("temperature", device, AS_COUNTED);
    ANSWER(celsius, call.gpu->celsius);
}

EXPORTED nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t way, unsigned int *kb_per_s)
{
    usleep(PCIE_SAMPLING_US);
    ENTER("pcie_throughput", device, AS_COUNTED);
    ANSWER(kb_per_s, way == NVML_PCIE_UTIL_TX_BYTES ? call.gpu->tx_kb : call.gpu->rx_kb);
}

EXPORTED nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned int *count)
{
    ENTER("pcie_replays", device, AS_COUNTED);
    ANSWER(count, call.gpu->replays);
}

EXPORTED nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules)
{
    ENTER("energy", device, AS_COUNTED);
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    uint64_t uptime_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    ANSWER(millijoules, call.gpu->energy_mj + (call.gpu->metered ? call.gpu->watts * uptime_ms : 0));
}

EXPORTED nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t kind,
                                                  nvmlEccCounterType_t span, unsigned long long *count)
{
    (void)span;
    ENTER("ecc", device, AS_COUNTED);
    ANSWER(count, kind == NVML_MEMORY_ERROR_TYPE_CORRECTED ? call.gpu->corrected : call.gpu->uncorrected);
}

static nvmlReturn_t slowed_ns(const struct sim_gpu *gpu, unsigned int policy, unsigned long long *nanoseconds)
{
    uint64_t milliseconds = policy < SLOWDOWN_REASONS ? gpu->slowed_ms[policy] : ALL_ONES;
    ANSWER(nanoseconds, milliseconds == ALL_ONES ? ALL_ONES : milliseconds * 1000000);
}

EXPORTED nvmlReturn_t nvmlDeviceGetViolationStatus(nvmlDevice_t device, nvmlPerfPolicyType_t policy, nvmlViolationTime_t *time)
{
    ENTER("violations", device, AS_COUNTED);
    return slowed_ns(call.gpu, policy, &time->violationTime);
}

EXPORTED nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
    ENTER("fields", device, AS_COUNTED);
    for (nvmlFieldValue_t *field = values; field < values + count; field++) {
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->nvmlReturn = slowed_ns(call.gpu, field->fieldId - NVML_FI_DEV_PERF_POLICY_POWER, &field->value.ullVal);
    }
    return NVML_SUCCESS;
}

struct nvmlEventSet_st {
    nvmlDevice_t registered[GPU_LIMIT];
    size_t delivered; /* of the scenario's xid lines, which are events once each, in order */
};

EXPORTED nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set)
{
    ENTER("event_set", NULL, AS_COUNTED);
    if (!(*set = calloc(1, sizeof **set)))
        return NVML_ERROR_MEMORY;
    (*set)->delivered = scenario.xid_count;
    return NVML_SUCCESS;
}

EXPORTED nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set)
{
    free(set);
    return NVML_SUCCESS;
}

EXPORTED nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set)
{
    ENTER("event_register", device, AS_COUNTED);
    if (types & nvmlEventTypeXidCriticalError)
        set->registered[call.index] = device;
    return NVML_SUCCESS;
}

static nvmlReturn_t next_event(nvmlEventSet_t set, nvmlEventData_t *event)
{
    ENTER("event_wait", NULL, AS_COUNTED);
    while (set->delivered < scenario.xid_count) {
        const struct sim_xid *xid = &scenario.xids[set->delivered++];
        if (xid->gpu < GPU_LIMIT && set->registered[xid->gpu]) {
            *event = (nvmlEventData_t){.device = set->registered[xid->gpu],
                                       .eventType = nvmlEventTypeXidCriticalError,
                                       .eventData = xid->code};
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_TIMEOUT;
}

EXPORTED nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned int timeout_ms)
{
    nvmlReturn_t code;
    for (unsigned int waited_ms = 0; (code = next_event(set, event)) == NVML_ERROR_TIMEOUT && waited_ms < timeout_ms;
         waited_ms += EVENT_POLL_MS)
        usleep(EVENT_POLL_MS * 1000);
    return code;
}
