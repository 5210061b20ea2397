/* Passing a finished survey down a pipe, from the launcher's child to the extension. Both are of one build. */
#pragma once

#include "survey.h"

/* Holds the number of the pipe's reading end. */
#define HANDOVER_VARIABLE "GPUWHO_HANDOVER_FD"

bool handover_send(const struct survey *survey, int pipe_end);

/* Waits up to `timeout_s`, or until a signal arrives. True: handover_receive() has something to read. */
bool handover_arrived(int pipe_end, double timeout_s);

/* Closes the pipe. False: nothing whole arrived. */
bool handover_receive(struct survey *survey, int pipe_end);
