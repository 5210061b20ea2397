#pragma once

#include "agent/view.h"

/* What `gpuwho prompt --format FORMAT` prints, from the collector's published line.
 * False for all else, such as a stale line or a mistake in the format, which is then Python's to deal with. */
bool fill_prompt(struct text *output, const char *format);
