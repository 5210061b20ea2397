/* A process's view: whatever around it could change what gpuwho prints for it.
 *
 * The launcher and the agent each describe their own, as lines of "name value". The agent answers only if they match. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REQUEST_LIMIT 8192

struct text {
    size_t length;
    bool overflowed;
    char bytes[REQUEST_LIMIT];
};

void text_add(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* As in gpuwho/places.py: an empty variable counts as unset. */
const char *variable_or(const char *name, const char *fallback);
const char *runtime_dir(void);

/* What a running agent cannot follow if it changes. `script` is the path of gpuwho-python. */
void describe_process(struct text *text, const char *script);
/* Which files the places lead to now, and whether they can be read. */
void describe_files(struct text *text);

uint64_t effective_capabilities(void);
/* Whether Python is sure to read its arguments and write its output as UTF-8. */
bool python_uses_utf8(void);
