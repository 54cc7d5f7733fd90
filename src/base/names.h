/* A hash table from names to numbers, in an arena. */
#ifndef SL_BASE_NAMES_H
#define SL_BASE_NAMES_H

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

/* Zero is an empty table. */
typedef struct sl_names {
    struct sl_name_slot *slots;
    size_t count, capacity; /* capacity is a power of two, at least twice count */
} sl_names;

bool sl_names_find(const sl_names *names, const char *name, uint32_t *number);

/* Adds or replaces. `name` is borrowed for the table's life. */
sl_status sl_names_set(sl_names *names, sl_arena *arena, const char *name, uint32_t number);

#endif
