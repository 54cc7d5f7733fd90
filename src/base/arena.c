/* A bump allocator over chunks that grow with the arena. */
#include "base/arena.h"

#include <string.h>

#include "base/numbers.h"
#include "base/poison.h"

typedef struct sl_arena_chunk {
    struct sl_arena_chunk *next;
    size_t bytes; /* this header included */
} chunk;

enum {
    ALIGNMENT = 16,
    FIRST_CAPACITY = 8
};
_Static_assert(sizeof(chunk) % ALIGNMENT == 0, "items follow the header directly");

/* The largest bounds what an arena holds unused; the smallest suits a tiny graph. */
#define SMALLEST_CHUNK (4 * SL_KIB)
#define LARGEST_CHUNK (64 * SL_KIB)

static sl_status add_chunk(sl_arena *arena, size_t bytes, char **room) {
    chunk *added = NULL;
    SL_TRY(sl_allocate(arena->allocator, bytes, &added));
    *added = (chunk){.next = arena->chunks, .bytes = bytes};
    arena->chunks = added;
    arena->bytes += bytes;
    *room = (char *)(added + 1);
    sl_poison(*room, bytes - sizeof *added);
    return SL_OK;
}

static sl_status take(sl_arena *arena, size_t bytes, char **block) {
    size_t spaced = sl_round_up(sl_size_max(bytes, 1) + SL_RED_ZONE, ALIGNMENT);
    if (!arena->next || spaced > (size_t)(arena->end - arena->next)) {
        size_t usual = sl_size_min(sl_size_max(arena->bytes, SMALLEST_CHUNK), LARGEST_CHUNK);
        if (spaced > usual / 4) { /* a chunk to itself, so that the current one stays in use */
            return add_chunk(arena, sizeof(chunk) + spaced, block);
        }
        SL_TRY(add_chunk(arena, usual, &arena->next));
        arena->end = arena->next + (usual - sizeof(chunk));
    }
    *block = arena->next;
    arena->next += spaced;
    return SL_OK;
}

sl_status sl_arena_allocate(sl_arena *arena, size_t count, size_t item_size, void *pointer) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, item_size, &bytes) || bytes > SIZE_MAX / 2) {
        return sl_fail(SL_CODE_SYSTEM, "%zu items of %zu bytes do not fit in memory", count,
                       item_size);
    }
    char *block = NULL;
    SL_TRY(take(arena, bytes, &block));
    sl_unpoison(block, bytes);
    memset(block, 0, bytes);
    memcpy(pointer, &block, sizeof block);
    return SL_OK;
}

sl_status sl_arena_copy(sl_arena *arena, const void *source, size_t bytes, void *pointer) {
    char *copy = NULL;
    SL_TRY(sl_arena_allocate(arena, bytes + 1, 1, &copy));
    if (bytes) {
        memcpy(copy, source, bytes);
    }
    memcpy(pointer, &copy, sizeof copy);
    return SL_OK;
}

sl_status sl_arena_append(sl_arena *arena, void *items, size_t *count, size_t *capacity,
                          const void *item, size_t item_size) {
    char *array = NULL;
    memcpy(&array, items, sizeof array);
    if (*count == *capacity) {
        size_t grown = *capacity ? *capacity * 2 : FIRST_CAPACITY;
        char *moved = NULL;
        SL_TRY(sl_arena_allocate(arena, grown, item_size, &moved));
        if (*count) {
            memcpy(moved, array, *count * item_size);
        }
        array = moved;
        memcpy(items, &array, sizeof array);
        *capacity = grown;
    }
    memcpy(array + *count * item_size, item, item_size);
    ++*count;
    return SL_OK;
}

void sl_arena_clear(sl_arena *arena) {
    sl_arena old = *arena; /* the arena may itself live in one of its chunks */
    *arena = (sl_arena){.allocator = old.allocator};
    for (chunk *each = old.chunks; each;) {
        chunk *next = each->next;
        sl_unpoison(each, each->bytes);
        sl_release(old.allocator, each, each->bytes);
        each = next;
    }
}

sl_status sl_arena_own(sl_arena *arena, void *pointer, size_t count, size_t item_size) {
    const void *borrowed = NULL;
    void *copy = NULL;
    memcpy((void *)&borrowed, pointer, sizeof borrowed);
    SL_TRY(sl_arena_allocate(arena, count, item_size, (void *)&copy));
    if (count > 0) {
        memcpy(copy, borrowed, count * item_size);
    }
    memcpy(pointer, (void *)&copy, sizeof copy);
    return SL_OK;
}

sl_status sl_arena_own_text(sl_arena *arena, const char **text) {
    return SL_OWN(arena, *text, strlen(*text) + 1);
}
