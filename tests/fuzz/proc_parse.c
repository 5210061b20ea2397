/* A libFuzzer target for the /proc parsers. The buffer is exactly as long as the input, so any overrun is caught. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "proc/parse.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = malloc(size ? size : 1);
    memcpy(text, data, size);
    struct proc_stat stat;
    if (parse_stat(text, size, &stat))
        assert(stat.name_length <= sizeof stat.name && stat.start_ticks <= INT64_MAX);
    uint32_t uid;
    parse_real_uid(text, size, &uid);
    size_t program_length, length = join_arguments(text, size, &program_length);
    assert(length <= size && program_length <= length && !memchr(text, 0, length));
    free(text);
    return 0;
}
