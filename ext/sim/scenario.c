#include "scenario.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct scenario scenario;

/* Where the value of `key=value` goes: a number, or text of `text_size` bytes. */
struct field {
    const char *key;
    uint64_t *number;
    char *text;
    size_t text_size;
};

#define NUMBER(record, member) {#member, &(record).member, NULL, 0}
#define TEXT(record, member) {#member, NULL, (record).member, sizeof(record).member}
#define SLOWED(key, policy) {#key "_ms", &gpu.slowed_ms[NVML_PERF_POLICY_##policy], NULL, 0}

static bool parse_number(const char *text, uint64_t *number)
{
    if (!strcmp(text, "na")) {
        *number = ALL_ONES;
        return true;
    }
    static const char units[] = "KMG";
    char *end;
    *number = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (unit)
        *number <<= 10 * (unit - units + 1);
    return end > text && !end[unit ? 1 : 0];
}

static bool parse_fields(char *rest, const struct field *fields)
{
    while (*(rest += strspn(rest, " "))) {
        const char *key = strsep(&rest, "=");
        if (!rest)
            return false;
        bool quoted = *rest == '"';
        rest += quoted;
        const char *value = strsep(&rest, quoted ? "\"" : " ");
        const struct field *field = fields;
        while (field->key && strcmp(field->key, key))
            field++;
        if (!field->key || (field->number && !parse_number(value, field->number)))
            return false;
        if (field->text)
            snprintf(field->text, field->text_size, "%s", value);
        if (!rest)
            break;
    }
    return true;
}

static void *grown(void *array, size_t count, size_t item_size)
{
    array = realloc(array, (count + 1) * item_size);
    if (!array)
        abort();
    return array;
}

static bool parse_driver(char *rest)
{
    return parse_fields(rest, (struct field[]){NUMBER(scenario, long_v3), TEXT(scenario, trace), {0}});
}

static bool parse_gpu(char *rest)
{
    if (scenario.gpu_count == GPU_LIMIT)
        return false;
    struct sim_gpu gpu = {.name = "NVIDIA H100 80GB HBM3", .total = 81559ull << 20, .reserved = 480ull << 20,
                          .persistence = 1, .watts = 70, .sm_clock = 1980, .mem_clock = 2619, .celsius = 30,
                          .limit_watts = 700, .fan = ALL_ONES, .bus = scenario.gpu_count + 1, .slots = MIG_SLOTS};
    snprintf(gpu.uuid, sizeof gpu.uuid, "GPU-51300000-0000-4000-8000-%012zx", scenario.gpu_count);
    bool parsed = parse_fields(rest, (struct field[]){TEXT(gpu, name), TEXT(gpu, uuid), NUMBER(gpu, total),
                                                      NUMBER(gpu, reserved), NUMBER(gpu, unlisted),
                                                      NUMBER(gpu, util), NUMBER(gpu, mig), NUMBER(gpu, accounting),
                                                      NUMBER(gpu, permissive), NUMBER(gpu, numa), NUMBER(gpu, bus),
                                                      NUMBER(gpu, persistence), NUMBER(gpu, watts), NUMBER(gpu, slots),
                                                      NUMBER(gpu, sm_clock), NUMBER(gpu, mem_clock),
                                                      NUMBER(gpu, celsius), NUMBER(gpu, tx_kb), NUMBER(gpu, rx_kb),
                                                      NUMBER(gpu, limit_watts), NUMBER(gpu, fan), NUMBER(gpu, throttle),
                                                      NUMBER(gpu, energy_mj), NUMBER(gpu, metered),
                                                      NUMBER(gpu, corrected), NUMBER(gpu, uncorrected),
                                                      NUMBER(gpu, replays), SLOWED(power, POWER),
                                                      SLOWED(thermal, THERMAL), SLOWED(sync_boost, SYNC_BOOST),
                                                      SLOWED(board_limit, BOARD_LIMIT),
                                                      SLOWED(low_utilization, LOW_UTILIZATION),
                                                      SLOWED(reliability, RELIABILITY), {0}});
    scenario.gpus[scenario.gpu_count++] = gpu;
    return parsed && gpu.slots <= MIG_SLOTS;
}

/* Fills in what the line left out. A new profile in an old slot gets a new UUID. */
static bool add_slice(uint64_t index, uint64_t slot, struct sim_slice slice)
{
    struct sim_gpu *gpu = &scenario.gpus[index];
    unsigned int gigabytes;
    if (sscanf(slice.profile, "%3uc.%3ug.%3ugb", &slice.compute_parts, &slice.gpu_parts, &gigabytes) != 3) {
        if (sscanf(slice.profile, "%3ug.%3ugb", &slice.gpu_parts, &gigabytes) != 2)
            return false;
        slice.compute_parts = slice.gpu_parts;
    }
    if (slot >= gpu->slots || gpu->slices[slot].exists)
        return false;
    slice.instance = slice.instance ?: slot + 1;
    slice.total = slice.total ?: ((uint64_t)gigabytes << 30) - (256 << 20);
    for (size_t i = 0; i < MIG_SLOTS; i++)
        slice.compute_instance += gpu->slices[i].exists && gpu->slices[i].instance == slice.instance;
    if (!*slice.name)
        snprintf(slice.name, sizeof slice.name, "%s MIG %s", gpu->name, slice.profile);
    if (!*slice.uuid)
        snprintf(slice.uuid, sizeof slice.uuid, "MIG-513%03x%02x-%02x%02x-5000-8000-%012x", (unsigned int)index,
                 (unsigned int)slot, slice.compute_parts, slice.gpu_parts, gigabytes);
    slice.exists = true;
    gpu->mig = 1;
    gpu->slices[slot] = slice;
    return true;
}

static bool parse_slice(char *rest)
{
    struct sim_slice slice = {.profile = "1g.10gb"};
    struct {
        uint64_t gpu, slot;
    } place = {scenario.gpu_count - 1, ALL_ONES};
    if (!parse_fields(rest, (struct field[]){NUMBER(place, gpu), NUMBER(place, slot), TEXT(slice, profile),
                                             TEXT(slice, name), TEXT(slice, uuid), NUMBER(slice, instance),
                                             NUMBER(slice, total), NUMBER(slice, reserved), NUMBER(slice, unlisted),
                                             {0}}) ||
        place.gpu >= scenario.gpu_count)
        return false;
    if (place.slot == ALL_ONES)
        for (place.slot = MIG_SLOTS; place.slot && !scenario.gpus[place.gpu].slices[place.slot - 1].exists;)
            place.slot--;
    return add_slice(place.gpu, place.slot, slice);
}

static bool parse_process(char *rest)
{
    struct sim_process process = {.pidfd = -1};
    struct {
        char lists[32];
        uint64_t tied, replaces;
    } extra = {.lists = "compute"};
    if (!parse_fields(rest, (struct field[]){NUMBER(process, gpu), NUMBER(process, pid), NUMBER(process, mem),
                                             NUMBER(process, util), NUMBER(process, instance),
                                             TEXT(extra, lists), NUMBER(extra, tied), NUMBER(extra, replaces), {0}}))
        return false;
    process.lists = (strstr(extra.lists, "compute") ? COMPUTE : 0) |
                    (strstr(extra.lists, "graphics") ? GRAPHICS : 0) | (strstr(extra.lists, "mps") ? MPS_CLIENT : 0);
    for (size_t i = 0; extra.replaces && i < scenario.process_count; i++) {
        struct sim_process *earlier = &scenario.processes[i];
        if (earlier->pid == process.pid && earlier->gpu == process.gpu) {
            if (earlier->pidfd >= 0)
                close(earlier->pidfd);
            memmove(earlier, earlier + 1, (--scenario.process_count - i--) * sizeof process);
        }
    }
    if (extra.replaces && !process.mem)
        return true;
    if (extra.tied && (process.pidfd = (int)syscall(SYS_pidfd_open, (pid_t)process.pid, 0)) < 0)
        return true;
    scenario.processes = grown(scenario.processes, scenario.process_count, sizeof process);
    scenario.processes[scenario.process_count++] = process;
    return process.lists || !strcmp(extra.lists, "none");
}

static bool parse_record(char *rest)
{
    struct sim_record record = {0};
    bool parsed = parse_fields(rest, (struct field[]){NUMBER(record, gpu), NUMBER(record, pid),
                                                      NUMBER(record, start_us), NUMBER(record, time_ms),
                                                      NUMBER(record, util), NUMBER(record, max_mem), {0}});
    scenario.records = grown(scenario.records, scenario.record_count, sizeof record);
    scenario.records[scenario.record_count++] = record;
    return parsed;
}

static bool parse_xid(char *rest)
{
    struct sim_xid xid = {0};
    bool parsed = parse_fields(rest, (struct field[]){NUMBER(xid, gpu), NUMBER(xid, code), {0}});
    scenario.xids = grown(scenario.xids, scenario.xid_count, sizeof xid);
    scenario.xids[scenario.xid_count++] = xid;
    return parsed;
}

static bool parse_fault(char *rest)
{
    struct sim_fault fault = {.gpu = ALL_ONES, .slot = ALL_ONES};
    bool parsed = parse_fields(rest, (struct field[]){TEXT(fault, call), NUMBER(fault, gpu), NUMBER(fault, code),
                                                      NUMBER(fault, slot), NUMBER(fault, delay_ms), NUMBER(fault, hang),
                                                      {0}});
    scenario.faults = grown(scenario.faults, scenario.fault_count, sizeof fault);
    scenario.faults[scenario.fault_count++] = fault;
    return parsed;
}

static bool parse_line(char *line)
{
    static const struct {
        const char *word;
        bool (*parse)(char *);
    } kinds[] = {{"driver", parse_driver}, {"gpu", parse_gpu}, {"slice", parse_slice}, {"process", parse_process},
                 {"record", parse_record}, {"xid", parse_xid}, {"fault", parse_fault}};

    line[strcspn(line, "\r\n")] = '\0';
    line += strspn(line, " \t");
    if (!*line || *line == '#')
        return true;
    size_t word_length = strcspn(line, " ");
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (strlen(kinds[i].word) == word_length && !memcmp(line, kinds[i].word, word_length))
            return kinds[i].parse(line + word_length);
    return false;
}

static void forget(void)
{
    for (size_t i = 0; i < scenario.process_count; i++)
        if (scenario.processes[i].pidfd >= 0)
            close(scenario.processes[i].pidfd);
    free(scenario.processes);
    free(scenario.records);
    free(scenario.xids);
    free(scenario.faults);
    memset(&scenario, 0, sizeof scenario);
}

static bool load(const char *path)
{
    forget();
    FILE *file = fopen(path, "re");
    if (!file) {
        perror(path);
        return false;
    }
    char line[1024];
    bool valid = true;
    for (int number = 1; valid && fgets(line, sizeof line, file); number++)
        if (!(valid = parse_line(line)))
            fprintf(stderr, "simulated driver: %s:%d: cannot understand this line\n", path, number);
    fclose(file);
    /* Under MIG no process runs outside a slice. */
    for (size_t i = 0; i < scenario.process_count; i++) {
        const struct sim_process *process = &scenario.processes[i];
        if (process->gpu < scenario.gpu_count && scenario.gpus[process->gpu].mig)
            add_slice(process->gpu, process->instance, (struct sim_slice){.profile = "1g.10gb"});
    }
    return valid;
}

bool scenario_refresh(void)
{
    static struct stat seen;
    static bool valid;
    const char *path = getenv("GPUWHO_SIM_SCENARIO");
    struct stat now;
    if (!path || stat(path, &now)) {
        fprintf(stderr, "simulated driver: GPUWHO_SIM_SCENARIO must name a scenario file\n");
        return false;
    }
    if (now.st_ino != seen.st_ino || now.st_size != seen.st_size ||
        memcmp(&now.st_mtim, &seen.st_mtim, sizeof now.st_mtim)) {
        seen = now;
        valid = load(path);
    }
    return valid;
}

bool process_is_listed(const struct sim_process *process, uint64_t gpu)
{
    if (process->gpu != gpu)
        return false;
    struct pollfd exit_event = {.fd = process->pidfd, .events = POLLIN};
    return process->pidfd < 0 || poll(&exit_event, 1, 0) == 0;
}
