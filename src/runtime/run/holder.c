/* Records of values are reused, so a loop holds the same memory however long it runs. */
#include "runtime/run/holder.h"

#include <string.h>

#include "memory/heap.h"

/* A smaller value is not worth a file. */
#define LEAST_SPILLED (64 * SL_KIB)

enum {
    SMALLEST_SHELF = 4
};

void sl_holder_init(sl_holder *holder, sl_allocator *allocator, sl_spill *spill) {
    *holder = (sl_holder){.spill = spill, .tables.allocator = &holder->meter.allocator};
    sl_meter_init(&holder->meter, allocator);
    sl_link_init(&holder->values);
    sl_link_init(&holder->spares);
}

sl_status sl_holder_open(sl_holder *holder, const sl_graph *graph) {
    holder->graph = graph;
    return SL_NEW(&holder->tables, holder->live, graph->symbols.count);
}

static size_t shelf_bytes(size_t capacity) {
    return sizeof(sl_shelf) + capacity * sizeof(sl_carried *);
}

static void free_memory(sl_holder *holder, sl_carried *value) {
    if (!value->is_borrowed && !value->live.in_file) {
        sl_release(&holder->meter.allocator, value->live.data,
                   sl_tensor_bytes(&value->live.tensor));
    }
}

static void release_shelf(sl_holder *holder, sl_shelf *shelf) {
    if (shelf && --shelf->references == 0) {
        for (size_t i = 0; i < shelf->count; i++) {
            sl_holder_release(holder, shelf->items[i]);
        }
        sl_release(&holder->meter.allocator, shelf, shelf_bytes(shelf->capacity));
    }
}

static void destroy(sl_holder *holder, sl_carried *value) {
    free_memory(holder, value);
    sl_extent_close(&value->file);
    release_shelf(holder, value->shelf);
    sl_link_remove(&value->link);
    sl_link_insert_before(&holder->spares, &value->link);
}

void sl_holder_release(sl_holder *holder, sl_carried *value) {
    if (value && --value->references == 0) {
        destroy(holder, value);
    }
}

void sl_holder_close(sl_holder *holder) {
    SL_EACH_LINK(link, &holder->values) {
        sl_carried_of(link)->references = SIZE_MAX; /* so that a shelf does not free it again */
    }
    while (!sl_link_is_alone(&holder->values)) {
        destroy(holder, sl_carried_of(holder->values.next));
    }
    sl_link_init(&holder->spares);
    sl_arena_clear(&holder->tables);
    memset(&holder->named, 0, sizeof holder->named);
    holder->live = NULL;
}

sl_status sl_holder_create(sl_holder *holder, sl_kind kind, const sl_tensor *tensor,
                           sl_carried **value) {
    static const sl_tensor empty = {.dtype = SL_FLOAT32, .rank = 1};
    sl_carried *made = NULL;
    if (sl_link_is_alone(&holder->spares)) {
        SL_TRY(SL_NEW(&holder->tables, made, 1));
    } else {
        made = sl_carried_of(holder->spares.previous);
        sl_link_remove(&made->link);
    }
    *made =
        (sl_carried){.live = {.tensor = tensor ? *tensor : empty, .kind = kind}, .references = 1};
    sl_tensor_set_dense(&made->live.tensor);
    sl_link_insert_before(&holder->values, &made->link);
    *value = made;
    return SL_OK;
}

sl_status sl_holder_give_memory(sl_holder *holder, sl_carried *tensor) {
    return sl_allocate(&holder->meter.allocator, sl_tensor_bytes(&tensor->live.tensor),
                       &tensor->live.data);
}

/* It takes any elements that it has along. */
sl_status sl_holder_give_file(sl_holder *holder, sl_carried *tensor) {
    size_t bytes = sl_tensor_bytes(&tensor->live.tensor);
    SL_TRY(sl_spill_create(holder->spill, NULL, bytes, &tensor->file));
    SL_TRY(tensor->live.data ? sl_extent_write(&tensor->file, 0, tensor->live.data, bytes) : SL_OK);
    free_memory(holder, tensor);
    tensor->live.data = &tensor->file;
    tensor->live.in_file = true;
    return SL_OK;
}

static sl_status move_to_own_shelf(sl_holder *holder, sl_carried *sequence) {
    size_t capacity = sl_size_max(2 * sequence->length, SMALLEST_SHELF);
    sl_shelf *shelf = NULL;
    SL_TRY(sl_allocate(&holder->meter.allocator, shelf_bytes(capacity), &shelf));
    *shelf = (sl_shelf){.references = 1, .count = sequence->length, .capacity = capacity};
    for (size_t i = 0; sequence->shelf && i < sequence->length; i++) {
        shelf->items[i] = sl_carried_retain(sequence->shelf->items[i]);
    }
    release_shelf(holder, sequence->shelf);
    sequence->shelf = shelf;
    return SL_OK;
}

sl_status sl_holder_append(sl_holder *holder, sl_carried *sequence, sl_carried *item) {
    sl_dtype type = sequence->item_type ? sequence->item_type : item->live.tensor.dtype;
    if (item->live.kind != SL_KIND_TENSOR) {
        return sl_fail(SL_CODE_UNSUPPORTED, "a sequence can hold only tensors");
    }
    if (item->live.tensor.dtype != type) {
        return sl_fail(SL_CODE_ARGUMENT, "a sequence of %s cannot hold %s", sl_dtype_name(type),
                       sl_tensor_text(&item->live.tensor).text);
    }
    if (sequence->length == SL_LONGEST_SEQUENCE) {
        return sl_fail(SL_CODE_UNSUPPORTED, "a sequence is longer than the limit of %d items",
                       SL_LONGEST_SEQUENCE);
    }
    const sl_shelf *shelf = sequence->shelf;
    if (!shelf || shelf->count != sequence->length || shelf->count == shelf->capacity) {
        SL_TRY(move_to_own_shelf(holder, sequence));
    }
    sequence->item_type = type;
    sequence->shelf->items[sequence->length++] = sl_carried_retain(item);
    sequence->shelf->count++;
    return SL_OK;
}

static uint32_t end_of(const sl_holder *holder, sl_id id) {
    return holder->graph->symbols.items[id].needed_until;
}

/* Puts `id` into the heap of names, which has a gap at `at`. */
static void settle(sl_holder *holder, size_t at, sl_id id) {
    sl_id *heap = holder->named.items;
    size_t count = holder->named.count;
    for (; at > 0 && end_of(holder, heap[(at - 1) / 2]) > end_of(holder, id); at = (at - 1) / 2) {
        heap[at] = heap[(at - 1) / 2];
    }
    for (size_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && end_of(holder, heap[child + 1]) < end_of(holder, heap[child]);
        if (end_of(holder, heap[child]) >= end_of(holder, id)) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = id;
}

static void drop_name(sl_holder *holder, size_t at) {
    sl_id id = holder->named.items[at];
    if (at < --holder->named.count) {
        settle(holder, at, holder->named.items[holder->named.count]);
    }
    sl_holder_release(holder, sl_holder_find(holder, id));
    holder->live[id] = NULL;
}

sl_status sl_holder_name(sl_holder *holder, sl_id id, sl_carried *value) {
    sl_carried *before = sl_holder_find(holder, id);
    sl_status status = before ? SL_OK : SL_APPEND(&holder->tables, &holder->named, &id);
    if (!status && !before) {
        settle(holder, holder->named.count - 1, id);
    }
    if (!status) {
        holder->live[id] = &value->live;
    }
    sl_holder_release(holder, status ? value : before);
    return status;
}

void sl_holder_forget(sl_holder *holder, sl_id id) {
    for (size_t i = holder->named.count; holder->live[id] && i-- > 0;) {
        if (holder->named.items[i] == id) {
            drop_name(holder, i);
        }
    }
}

void sl_holder_drop_dead(sl_holder *holder, size_t position) {
    while (holder->named.count > 0 && end_of(holder, holder->named.items[0]) <= position) {
        drop_name(holder, 0);
    }
}

sl_status sl_holder_spill(sl_holder *holder) {
    sl_status impossible = sl_spill_check(holder->spill, NULL);
    sl_status_release(impossible);
    if (impossible) {
        return SL_OK;
    }
    SL_EACH_LINK(link, &holder->values) {
        sl_carried *each = sl_carried_of(link);
        if (each->live.data && !each->live.in_file && !each->is_borrowed &&
            sl_tensor_bytes(&each->live.tensor) > LEAST_SPILLED) {
            SL_TRY(sl_holder_give_file(holder, each));
        }
    }
    return SL_OK;
}

/* The records, the list of names as it doubles, and the unused end of a chunk. */
size_t sl_holder_table_growth(const sl_holder *holder, size_t count) {
    size_t list = 4 * sizeof(sl_id) * (holder->named.count + count + 8);
    return sl_heap_cost(2 * (count * sizeof(sl_carried) + list) + 64 * SL_KIB);
}

sl_status sl_carried_read(const sl_carried *tensor, size_t offset, void *to, size_t bytes) {
    if (tensor->live.in_file) {
        return sl_extent_read(tensor->live.data, offset, to, bytes);
    }
    if (bytes > 0) {
        memcpy(to, (const char *)tensor->live.data + offset, bytes);
    }
    return SL_OK;
}

sl_status sl_carried_write(sl_carried *tensor, size_t offset, const void *from, size_t bytes) {
    if (tensor->live.in_file) {
        return sl_extent_write(tensor->live.data, offset, from, bytes);
    }
    if (bytes > 0) {
        memcpy((char *)tensor->live.data + offset, from, bytes);
    }
    return SL_OK;
}
