/* Asking the agent. gpuwho/agent/request.py reads what this sends. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The first byte of a reply. The rest is the output, or the reason. */
enum { REPLY_OUTPUT = 'O', REPLY_DECLINED = 'D' };

/* Returns the reply's length, and the reply, which is to be freed. Or minus an errno:
 * ENOENT, no agent; EPERM, one that is not trusted; EINPROGRESS, one that is starting; EAGAIN, one that is slow.
 * A starting agent is waited for only if `waits_for_start`. */
ssize_t ask_agent(const char *script, char **arguments, int patience_ms, bool waits_for_start, char **reply);
