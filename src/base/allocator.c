/* Calls through an allocator, and the one that uses the C library. */
#include "base/allocator.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

sl_status sl_allocate(sl_allocator *allocator, size_t bytes, void *pointer) {
    void *block = NULL;
    SL_TRY(allocator->allocate(allocator, bytes, &block));
    memcpy(pointer, &block, sizeof block);
    return SL_OK;
}

sl_status sl_allocate_zeroed(sl_allocator *allocator, size_t bytes, void *pointer) {
    void *block = NULL;
    SL_TRY(allocator->allocate(allocator, bytes, &block));
    memset(block, 0, bytes);
    memcpy(pointer, &block, sizeof block);
    return SL_OK;
}

void sl_release(sl_allocator *allocator, void *block, size_t bytes) {
    if (block) {
        allocator->release(allocator, block, bytes);
    }
}

static sl_status system_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    (void)allocator;
    if (posix_memalign(block, SL_CACHE_LINE, bytes ? bytes : 1) != 0) {
        return sl_fail(SL_CODE_SYSTEM, "the system has no room for %zu more bytes", bytes);
    }
    return SL_OK;
}

static void system_release(sl_allocator *allocator, void *block, size_t bytes) {
    (void)allocator;
    (void)bytes;
    free(block);
}

sl_allocator *sl_system_allocator(void) {
    static sl_allocator system = {.allocate = system_allocate, .release = system_release};
    return &system;
}
