/* Reads the public structs that start with their own size. */
#include "base/options.h"

#include <string.h>

#include "base/numbers.h"

sl_status sl_options_read(void *own, size_t own_size, const void *given) {
    memset(own, 0, own_size);
    if (!given) {
        return SL_OK;
    }
    size_t size = *(const size_t *)given;
    if (size < sizeof size || size > 4 * SL_KIB) {
        return sl_fail(SL_CODE_ARGUMENT, "set the struct's `size` field to its sizeof");
    }
    for (size_t i = own_size; i < size; i++) {
        if (((const char *)given)[i]) {
            return sl_fail(SL_CODE_UNSUPPORTED, "an option needs a newer version of Sluice");
        }
    }
    memcpy(own, given, sl_size_min(size, own_size));
    return SL_OK;
}
