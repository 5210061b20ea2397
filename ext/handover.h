/* Passing a finished survey down a pipe, from the launcher's child to the extension. Both are of one build. */
#ifndef GPUWHO_HANDOVER_H
#define GPUWHO_HANDOVER_H

#include "survey.h"

/* Holds the number of the pipe's reading end. */
#define HANDOVER_VARIABLE "GPUWHO_HANDOVER_FD"

bool handover_send(const struct survey *survey, int pipe_end);

/* A worker's job, in place of survey_run(). If nothing whole arrives, it asks the driver itself. */
void handover_run(void *survey);

#endif
