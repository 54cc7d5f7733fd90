/* Many small allocations that are freed together. One thread at a time. */
#ifndef SL_BASE_ARENA_H
#define SL_BASE_ARENA_H

#include "base/allocator.h"

/* Initialise as `(sl_arena){.allocator = allocator}`. It may be moved by assignment. */
typedef struct sl_arena {
    sl_allocator *allocator;
    struct sl_arena_chunk *chunks;
    char *next, *end; /* the free part of the current chunk */
    size_t bytes;     /* taken from the allocator */
} sl_arena;

/* Declares an arena that starts with `bytes` of the stack, and goes on outside any ledger. It is
 * for the tables of one call, whose size follows the caller's arguments. */
#define SL_STACK_ARENA(name, bytes)        \
    _Alignas(16) char name##_start[bytes]; \
    sl_arena name = {                      \
        .allocator = sl_system_allocator(), .next = name##_start, .end = name##_start + (bytes)}

/* `count` zeroed items, aligned for any scalar. `pointer` is the address of a pointer of any type;
 * it never receives NULL, even for no items. */
sl_status sl_arena_allocate(sl_arena *arena, size_t count, size_t item_size, void *pointer);
#define SL_NEW(arena, pointer, count) \
    sl_arena_allocate(arena, count, sizeof(__typeof__(*(pointer))), (void *)&(pointer))

/* Copies `bytes` bytes and puts a zero after them, so it serves for strings too. */
sl_status sl_arena_copy(sl_arena *arena, const void *source, size_t bytes, void *pointer);

/* Replaces a pointer to a borrowed array, or string, with one to a copy. */
sl_status sl_arena_own(sl_arena *arena, void *pointer, size_t count, size_t item_size);
sl_status sl_arena_own_text(sl_arena *arena, const char **text);
#define SL_OWN(arena, pointer, count) \
    sl_arena_own(arena, (void *)&(pointer), count, sizeof *(pointer))

/* Frees everything. The arena may be used again. */
void sl_arena_clear(sl_arena *arena);

/* A growing array in an arena: `SL_LIST(int) numbers = {0};`. Growing moves the items. */
#define SL_LIST(type)           \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

/* Appends a copy of `*item`. */
#define SL_APPEND(arena, list, item)                                                  \
    sl_arena_append(arena, (void *)&(list)->items, &(list)->count, &(list)->capacity, \
                    1 ? (item) : (list)->items, sizeof(__typeof__(*(list)->items)))

sl_status sl_arena_append(sl_arena *arena, void *items, size_t *count, size_t *capacity,
                          const void *item, size_t item_size);

#endif
