/* Reading processes from a /proc tree. */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "parse.h"

#define COMMAND_LIMIT 4096

struct process {
    unsigned int pid;
    bool skip_command;

    bool readable;
    struct proc_stat stat;
    uint32_t uid;
    char command[COMMAND_LIMIT];
    size_t command_length, program_length;
};

/* A job for a worker: reading cmdline takes the process's memory lock, which can be held for ever. */
struct process_batch {
    char root[PATH_MAX];
    struct process *processes;
    size_t count;
    atomic_size_t done; /* this many may be read during a run */
};

bool read_stat(const char *root, unsigned int pid, struct proc_stat *stat);

bool read_process(const char *root, struct process *process);

void process_batch_run(void *batch);
void process_batch_free(void *batch);
