/* The side of the simulated libcuda that lives in a job. It fails in the ways that were measured on an H100. */
#include "context.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sim/scenario.h"

/* A checkpoint takes real host memory up to this much, which is enough to show progress. */
#define HOST_COPY_LIMIT (64u << 20)
#define MOVE_STEPS 8

enum { RUNNING, LOCKED, CHECKPOINTED };

static atomic_int state, calls_in_progress, restore_thread;
static atomic_bool is_off_card, is_spoiled, has_managed_memory;
static bool has_failed_restore;
static _Atomic uint64_t held_bytes;
static uint64_t gpu = ALL_ONES;
static char *host_copy;

/* The scenario is the card's memory, so whoever changes it takes turns. Close the descriptor afterwards. */
static int open_scenario(void)
{
    int descriptor = open(getenv("GPUWHO_SIM_SCENARIO") ?: "", O_WRONLY | O_APPEND | O_CLOEXEC);
    flock(descriptor, LOCK_EX);
    scenario_refresh();
    return descriptor;
}

/* Gives this process that much memory, if there is room. */
static bool occupy(uint64_t bytes, const char *lists)
{
    int descriptor = open_scenario();
    uint64_t taken = scenario.gpus[gpu].reserved + scenario.gpus[gpu].unlisted;
    for (size_t i = 0; i < scenario.process_count; i++)
        if (process_is_listed(&scenario.processes[i], gpu) && scenario.processes[i].pid != (uint64_t)getpid())
            taken += scenario.processes[i].mem;
    bool fits = !bytes || taken + bytes <= scenario.gpus[gpu].total;
    if (fits)
        dprintf(descriptor, "process gpu=%" PRIu64 " pid=%d mem=%" PRIu64 " lists=%s tied=1 replaces=1\n", gpu, getpid(),
                bytes, lists);
    close(descriptor);
    return fits;
}

/* Only a fault that names a checkpoint call applies. It waits while the fault says to hang. */
static struct sim_fault await_fault(const char *name, bool traces)
{
    for (;; traces = false, usleep(5000)) {
        struct sim_fault found = {0};
        int descriptor = open_scenario();
        for (size_t i = 0; i < scenario.fault_count; i++)
            if (!strcmp(scenario.faults[i].call, name))
                found = scenario.faults[i];
        int trace = traces && *scenario.trace ? open(scenario.trace, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : -1;
        if (trace >= 0) {
            dprintf(trace, "%s\n", name);
            close(trace);
        }
        close(descriptor);
        if (!found.hang)
            return found;
    }
}

static int lock(unsigned int timeout_ms)
{
    state = LOCKED;
    for (unsigned int waited_ms = 0; calls_in_progress; usleep(1000))
        if (timeout_ms && waited_ms++ >= timeout_ms) {
            state = RUNNING;
            return NOT_READY;
        }
    return SUCCESS;
}

static void move(bool out, uint64_t delay_ms)
{
    size_t part = (held_bytes < HOST_COPY_LIMIT ? held_bytes : HOST_COPY_LIMIT) / MOVE_STEPS;
    for (size_t step = 0; step < MOVE_STEPS; step++) {
        if (out)
            memset(host_copy + step * part, 1, part);
        else
            madvise(host_copy, (step + 1) * part, MADV_DONTNEED);
        usleep((useconds_t)(delay_ms * 1000 / MOVE_STEPS));
        if (step == MOVE_STEPS / 2 - 1)
            await_fault(out ? "cu_moving_out" : "cu_moving_back", true);
    }
}

static int checkpoint(uint64_t delay_ms)
{
    if (has_managed_memory)
        return NOT_SUPPORTED;
    is_off_card = true;
    move(true, delay_ms);
    occupy(0, "none");
    state = CHECKPOINTED;
    return SUCCESS;
}

static int restore(uint64_t delay_ms)
{
    if (has_failed_restore)
        return OPERATING_SYSTEM;
    if ((has_failed_restore = !occupy(held_bytes, "none")))
        return OUT_OF_MEMORY;
    move(false, delay_ms);
    occupy(held_bytes, "compute");
    is_off_card = false;
    state = LOCKED;
    return SUCCESS;
}

static struct reply answer(struct request request)
{
    static const char *const names[] = {"cu_thread", "cu_state", "cu_lock", "cu_checkpoint", "cu_restore", "cu_unlock"};
    struct sim_fault fault = await_fault(names[request.action], true);
    if (fault.code) {
        has_failed_restore |= request.action == RESTORE;
        return (struct reply){.code = (int)fault.code};
    }
    switch (request.action) {
    case GET_RESTORE_THREAD:
        return (struct reply){.value = restore_thread};
    case GET_STATE:
        return (struct reply){.value = state};
    case LOCK:
        return (struct reply){.code = state == RUNNING ? lock(request.timeout_ms) : ILLEGAL_STATE};
    case CHECKPOINT:
        return (struct reply){.code = state == LOCKED ? checkpoint(fault.delay_ms) : ILLEGAL_STATE};
    case RESTORE:
        return (struct reply){.code = state == CHECKPOINTED ? restore(fault.delay_ms) : ILLEGAL_STATE};
    }
    int expected = LOCKED;
    return (struct reply){.code = atomic_compare_exchange_strong(&state, &expected, RUNNING) ? SUCCESS : ILLEGAL_STATE};
}

/* A request is carried out even if its caller is killed meanwhile. */
static void *serve(void *listener)
{
    restore_thread = (int)syscall(SYS_gettid);
    for (;;) {
        struct request request;
        struct ucred caller;
        socklen_t size = sizeof caller;
        int connection = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC);
        if (recv(connection, &request, sizeof request, 0) == sizeof request && request.action < ACTION_COUNT &&
            !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &caller, &size)) {
            bool may_call = caller.uid == 0 || caller.uid == getuid();
            struct reply reply = may_call ? answer(request) : (struct reply){.code = OPERATING_SYSTEM};
            send(connection, &reply, sizeof reply, MSG_NOSIGNAL);
        }
        close(connection);
    }
    return NULL;
}

EXPORTED int cuInit(unsigned int flags)
{
    (void)flags;
    return SUCCESS;
}

EXPORTED int cuDeviceGetCount(int *count)
{
    *count = 1;
    return gpu == ALL_ONES ? NOT_INITIALIZED : SUCCESS;
}

/* On the first card of CUDA_VISIBLE_DEVICES. The arguments are ignored. */
EXPORTED int cuCtxCreate_v2(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES") ?: "0";
    close(open_scenario());
    for (size_t i = 0; i < scenario.gpu_count; i++)
        if (*visible <= '9' ? strtoul(visible, NULL, 10) == i : strstr(visible, scenario.gpus[i].uuid) == visible)
            gpu = i;
    if (gpu == ALL_ONES)
        return NO_DEVICE;
    struct sockaddr_un address;
    socklen_t length = restore_address(getpid(), &address);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    host_copy = mmap(NULL, HOST_COPY_LIMIT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t thread;
    if (host_copy == MAP_FAILED || bind(listener, (struct sockaddr *)&address, length) || listen(listener, 64) ||
        pthread_create(&thread, NULL, serve, (void *)(intptr_t)listener))
        return OPERATING_SYSTEM;
    return SUCCESS;
}

/* Launches and allocations block while the process is locked, and a lock waits for those in progress. */
static void enter(void)
{
    for (calls_in_progress++; state != RUNNING; calls_in_progress++) {
        calls_in_progress--;
        while (state != RUNNING)
            usleep(1000);
    }
}

static int leave(int code)
{
    calls_in_progress--;
    return is_spoiled ? ILLEGAL_STATE : code;
}

EXPORTED int cuMemAlloc_v2(uint64_t *address, size_t bytes)
{
    enter();
    bool fits = gpu != ALL_ONES && occupy(held_bytes + bytes, "compute");
    *address = held_bytes += fits ? bytes : 0;
    return leave(fits ? SUCCESS : OUT_OF_MEMORY);
}

EXPORTED int cuMemAllocManaged(uint64_t *address, size_t bytes)
{
    has_managed_memory = true;
    return cuMemAlloc_v2(address, bytes);
}

/* Its one argument is how long the kernel runs. */
EXPORTED int cuLaunchKernel(unsigned int duration_ms)
{
    enter();
    usleep(duration_ms * 1000);
    return leave(SUCCESS);
}

/* It stands for stream and event synchronisation and event queries too, which all crash the real one. */
EXPORTED int cuCtxSynchronize(void)
{
    if (is_off_card)
        raise(SIGSEGV);
    return SUCCESS;
}

EXPORTED int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    if (is_off_card)
        is_spoiled = true;
    *free_bytes = *total_bytes = 0;
    return SUCCESS;
}
