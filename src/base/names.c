/* Open addressing with linear probing. */
#include "base/names.h"

#include <string.h>

typedef struct sl_name_slot {
    const char *name; /* NULL while free */
    uint32_t hash;
    uint32_t number;
} slot;

enum {
    FIRST_CAPACITY = 16
};

/* FNV-1a, folded so that the low bits depend on the whole name. */
static uint32_t hash_of(const char *name) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *name; name++) {
        hash = (hash ^ (unsigned char)*name) * UINT64_C(0x100000001b3);
    }
    return (uint32_t)(hash ^ (hash >> 32));
}

/* The slot that holds `name`, or the free one where it belongs. */
static slot *probe(const sl_names *names, const char *name, uint32_t hash) {
    size_t mask = names->capacity - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
        slot *each = &names->slots[at];
        if (!each->name || (each->hash == hash && strcmp(each->name, name) == 0)) {
            return each;
        }
    }
}

static sl_status grow(sl_names *names, sl_arena *arena) {
    sl_names grown = {.count = names->count,
                      .capacity = names->capacity ? names->capacity * 2 : FIRST_CAPACITY};
    SL_TRY(SL_NEW(arena, grown.slots, grown.capacity));
    for (size_t i = 0; i < names->capacity; i++) {
        const slot *old = &names->slots[i];
        if (old->name) {
            *probe(&grown, old->name, old->hash) = *old;
        }
    }
    *names = grown;
    return SL_OK;
}

bool sl_names_find(const sl_names *names, const char *name, uint32_t *number) {
    const slot *found = names->count ? probe(names, name, hash_of(name)) : NULL;
    if (!found || !found->name) {
        return false;
    }
    *number = found->number;
    return true;
}

sl_status sl_names_set(sl_names *names, sl_arena *arena, const char *name, uint32_t number) {
    if ((names->count + 1) * 2 > names->capacity) {
        SL_TRY(grow(names, arena));
    }
    uint32_t hash = hash_of(name);
    slot *place = probe(names, name, hash);
    names->count += !place->name;
    *place = (slot){.name = name, .hash = hash, .number = number};
    return SL_OK;
}
