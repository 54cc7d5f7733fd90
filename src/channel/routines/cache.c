/* An order's key is all that its routine depends on, written out as words. */
#include "channel/routines/cache.h"

#include <string.h>

#include "channel/channel.h"

/* Room for a few dozen inputs. An order that needs more is worked out each time. */
enum {
    MOST_KEY_WORDS = 256
};

typedef struct key {
    size_t count; /* above the limit if it did not fit */
    uint64_t hash;
    uint64_t words[MOST_KEY_WORDS];
} key;

static void begin_key(key *self) {
    self->count = 0;
    self->hash = 0;
}

static void add_word(key *self, uint64_t word) {
    if (self->count < MOST_KEY_WORDS) {
        self->words[self->count] = word;
    }
    self->count++;
    self->hash = (self->hash << 5 | self->hash >> 59) + word;
}

static void add_bytes(key *self, const void *bytes, size_t count) {
    add_word(self, count);
    for (size_t at = 0; at < count && self->count <= MOST_KEY_WORDS; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, sl_size_min(count - at, sizeof word));
        add_word(self, word);
    }
}

static void add_text(key *self, const char *text) {
    add_bytes(self, text, strlen(text));
}

static void add_tensor(key *self, const sl_tensor *tensor, const void *contents) {
    add_word(self, (uint64_t)(tensor->rank + 2) | (uint64_t)tensor->dtype << 8 |
                       (uint64_t)tensor->device << 16 | (uint64_t)(contents != NULL) << 32);
    for (int axis = 0; axis < tensor->rank; axis++) {
        add_word(self, (uint64_t)tensor->dims[axis]);
        add_word(self, (uint64_t)tensor->strides[axis]);
    }
    if (contents) {
        add_bytes(self, contents, sl_tensor_bytes(tensor));
    }
}

static void add_attribute(key *self, const sl_attribute *item) {
    add_text(self, item->name);
    add_word(self, item->kind);
    switch (item->kind) {
    case SL_ATTRIBUTE_INT: add_word(self, (uint64_t)item->integer); break;
    case SL_ATTRIBUTE_FLOAT: add_bytes(self, &item->real, sizeof item->real); break;
    case SL_ATTRIBUTE_STRING: add_text(self, item->string); break;
    case SL_ATTRIBUTE_INTS: add_bytes(self, item->integers, item->count * sizeof(int64_t)); break;
    case SL_ATTRIBUTE_FLOATS: add_bytes(self, item->reals, item->count * sizeof(float)); break;
    case SL_ATTRIBUTE_STRINGS:
        add_word(self, item->count);
        for (size_t i = 0; i < item->count; i++) {
            add_text(self, item->strings[i]);
        }
        break;
    case SL_ATTRIBUTE_TENSOR: add_tensor(self, &item->tensor->tensor, item->tensor->data); break;
    default: self->count = MOST_KEY_WORDS + 1;
    }
}

/* The row stands for the operator's name and domain. */
static void add_order(key *self, const sl_order *order) {
    add_word(self, (uintptr_t)order->op);
    add_word(self, (uint64_t)order->opset | (uint64_t)order->device << 32 |
                       (uint64_t)order->types_only << 48);
    add_word(self, (uint64_t)order->input_count | (uint64_t)order->output_count << 32);
    for (size_t i = 0; i < order->input_count; i++) {
        if (order->inputs[i]) {
            add_tensor(self, order->inputs[i], order->known[i]);
        } else {
            add_word(self, 0);
        }
    }
    for (size_t i = 0; i < order->attribute_count; i++) {
        add_attribute(self, &order->attributes[i]);
    }
}

static size_t place_among(const key *self, size_t count) {
    uint64_t mixed = (self->hash ^ self->hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed >> 40) % count;
}

const sl_op *sl_cache_find_row(sl_cache *cache, const char *domain, const char *name, int opset) {
    size_t hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = hash * 31 + (unsigned char)*letter;
    }
    struct sl_cached_row *row = &cache->rows[hash % SL_CACHED_ROWS];
    if (!row->op || row->opset != opset || strcmp(row->op->name, name) != 0 ||
        (row->op->domain ? strcmp(row->op->domain, domain) != 0 : domain[0] != '\0')) {
        *row = (struct sl_cached_row){sl_op_find(domain, name, opset), opset};
    }
    return row->op;
}

static bool has_key(const sl_routine *routine, const key *wanted) {
    return routine && routine->key_words == wanted->count &&
           memcmp(routine->key, wanted->words, wanted->count * sizeof *wanted->words) == 0;
}

sl_status sl_cache_find_routine(sl_channel *channel, const sl_order *order, sl_routine **routine) {
    key wanted; /* no initialiser: most of it stays unused */
    begin_key(&wanted);
    add_order(&wanted, order);
    if (wanted.count > MOST_KEY_WORDS) {
        return sl_routine_create(channel, order, NULL, 0, routine);
    }
    sl_routine **set = channel->cache.routines[place_among(&wanted, SL_ROUTINE_SETS)];
    if (!has_key(set[0], &wanted)) {
        sl_routine *found = set[1];
        if (!has_key(found, &wanted)) {
            SL_TRY(sl_routine_create(channel, order, wanted.words, wanted.count, &found));
            sl_routine_release(channel, set[1]);
        }
        set[1] = set[0];
        set[0] = found;
    }
    *routine = sl_routine_hold(set[0]);
    return SL_OK;
}

bool sl_cache_find_constant(sl_cache *cache, const sl_tensor *tensor, const void *contents,
                            sl_view **entry) {
    key wanted;
    begin_key(&wanted);
    add_tensor(&wanted, tensor, contents);
    *entry = &cache->constants[place_among(&wanted, SL_SHARED_CONSTANTS)];
    const sl_cell *cell = (*entry)->cell;
    return cell && !cell->is_exposed && cell->dtype == tensor->dtype &&
           sl_tensor_same_dims(&(*entry)->form->tensor, tensor) &&
           memcmp(cell->host.address, contents, cell->bytes) == 0;
}

bool sl_cache_clear(sl_channel *channel) {
    sl_cache *cache = &channel->cache;
    bool had_any = false;
    for (size_t i = 0; i < SL_ROUTINE_SETS; i++) {
        had_any |= cache->routines[i][0] != NULL;
        sl_routine_release(channel, cache->routines[i][0]);
        sl_routine_release(channel, cache->routines[i][1]);
        cache->routines[i][0] = cache->routines[i][1] = NULL;
    }
    for (size_t i = 0; i < SL_SHORTCUTS; i++) {
        had_any |= cache->shortcuts[i].routine != NULL;
        sl_shortcut_clear(channel, &cache->shortcuts[i]);
    }
    for (size_t i = 0; i < SL_SHARED_CONSTANTS; i++) {
        had_any |= cache->constants[i].cell != NULL;
        sl_view_release(channel, &cache->constants[i]);
    }
    return had_any;
}
