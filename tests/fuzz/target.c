/* What the fuzz targets share. */
#include "fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

size_t accepted_inputs;

void broken(const char *condition, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: it does not hold that %s\n", file, line, condition);
    abort();
}

bool succeeded(sl_status status) {
    REQUIRE(!status || sl_status_message(status)[0]);
    sl_status_release(status);
    return !status;
}

const char *file_of(const uint8_t *bytes, size_t size) {
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) {
        descriptor = memfd_create("input", 0);
        REQUIRE(descriptor >= 0);
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    REQUIRE(ftruncate(descriptor, (off_t)size) == 0);
    REQUIRE(pwrite(descriptor, bytes, size, 0) == (ssize_t)size);
    return path;
}

uint64_t digest(const void *bytes, size_t size) {
    uint64_t sum = size;
    for (size_t i = 0; i < size; i++) {
        sum = sum * 1000003 + ((const uint8_t *)bytes)[i];
    }
    return sum;
}

uint64_t draw(uint64_t *state, uint64_t count) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state >> 32) % count;
}
