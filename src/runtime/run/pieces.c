/* Cuts a tensor into a sequence along an axis, and joins a sequence into a tensor. */
#include <string.h>

#include "ops/support.h"
#include "runtime/run/control.h"

/* A tensor as `rows` runs of bytes, of which a piece takes a part of each. */
typedef struct cut {
    size_t rows, row_bytes;
    size_t step_bytes; /* of one index along the axis */
} cut;

static cut cut_along(const sl_tensor *whole, int axis) {
    size_t step =
        (size_t)sl_tensor_span(whole, axis + 1, whole->rank) * sl_dtype_bytes(whole->dtype);
    return (cut){.rows = sl_tensor_count(whole) ? (size_t)sl_tensor_span(whole, 0, axis) : 0,
                 .row_bytes = (size_t)whole->dims[axis] * step,
                 .step_bytes = step};
}

static sl_status copy(sl_carried *to, size_t to_offset, const sl_carried *from, size_t from_offset,
                      size_t bytes) {
    if (!to->live.in_file) {
        return sl_carried_read(from, from_offset, (char *)to->live.data + to_offset, bytes);
    }
    if (!from->live.in_file) {
        return sl_carried_write(to, to_offset, (const char *)from->live.data + from_offset, bytes);
    }
    char piece[8 * SL_KIB];
    for (size_t done = 0; done < bytes; done += sizeof piece) {
        size_t taken = sl_size_min(bytes - done, sizeof piece);
        SL_TRY(sl_carried_read(from, from_offset + done, piece, taken));
        SL_TRY(sl_carried_write(to, to_offset + done, piece, taken));
    }
    return SL_OK;
}

static sl_status cut_piece(sl_holder *holder, const sl_carried *whole, int axis, int64_t first,
                           int64_t count, bool drops_axis, sl_carried *sequence) {
    sl_tensor tensor = whole->live.tensor;
    cut at = cut_along(&tensor, axis);
    tensor.dims[axis] = count;
    if (drops_axis) {
        tensor.rank--;
        memmove(&tensor.dims[axis], &tensor.dims[axis + 1],
                (size_t)(tensor.rank - axis) * sizeof *tensor.dims);
    }
    sl_carried *piece = NULL;
    SL_TRY(sl_control_create_tensor(holder, &tensor, &piece));
    size_t bytes = (size_t)count * at.step_bytes;
    for (size_t row = 0; bytes > 0 && row < at.rows; row++) {
        SL_TRY(copy(piece, row * bytes, whole, row * at.row_bytes + (size_t)first * at.step_bytes,
                    bytes));
    }
    SL_TRY(sl_holder_append(holder, sequence, piece));
    sl_holder_release(holder, piece);
    return SL_OK;
}

static sl_status refuse_sizes(const sl_tensor *whole, int axis) {
    return sl_fail(SL_CODE_ARGUMENT, "the sizes in `split` do not divide axis %d of %s", axis,
                   sl_tensor_text(whole).text);
}

sl_status sl_control_split(sl_holder *holder, const sl_sequence_params *params,
                           const sl_carried *whole, const sl_carried *sizes,
                           sl_carried **sequence) {
    const sl_tensor *tensor = &whole->live.tensor;
    int axis = 0;
    SL_TRY(sl_resolve_axis(params->axis, tensor->rank, &axis));
    int64_t length = tensor->dims[axis];
    bool is_list = sizes && sizes->live.tensor.rank > 0;
    int64_t size = 1;
    SL_TRY(sizes && !is_list ? sl_control_read_index(sizes, 0, &size) : SL_OK);
    if (size < 1 || (is_list && sizes->live.tensor.rank > 1)) {
        return refuse_sizes(tensor, axis);
    }
    int64_t pieces = is_list ? sizes->live.tensor.dims[0] : length / size + (length % size > 0);
    if (pieces > SL_LONGEST_SEQUENCE) {
        return sl_fail(SL_CODE_UNSUPPORTED, "%" PRId64 " items are past the limit of %d", pieces,
                       SL_LONGEST_SEQUENCE);
    }
    SL_TRY(sl_holder_create(holder, SL_KIND_SEQUENCE, NULL, sequence));
    (*sequence)->item_type = tensor->dtype;
    int64_t first = 0;
    for (int64_t i = 0; i < pieces; i++) {
        int64_t count = sl_min(size, length - first);
        SL_TRY(is_list ? sl_control_read_index(sizes, i, &count) : SL_OK);
        if (count < 0 || count > length - first) {
            return refuse_sizes(tensor, axis);
        }
        SL_TRY(
            cut_piece(holder, whole, axis, first, count, params->drops_axis && !sizes, *sequence));
        first += count;
    }
    return first == length ? SL_OK : refuse_sizes(tensor, axis);
}

/* What an item is like, going by its declaration if there is none. A free dimension is then 0. */
static sl_status describe_item(const sl_sequence_params *params, const sl_carried *sequence,
                               sl_tensor *item) {
    if (sequence->length > 0) {
        *item = sequence->shelf->items[0]->live.tensor;
        return SL_OK;
    }
    const sl_port *port = params->item;
    if (!port) {
        return sl_fail(SL_CODE_ARGUMENT, "the sequence is empty");
    }
    if (port->dtype == SL_DTYPE_NONE || port->rank > SL_MAX_RANK) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "it has no iterations, and its body does not declare what \"%s\" is like",
                       port->name);
    }
    *item = (sl_tensor){.dtype = port->dtype, .rank = (int)sl_max(port->rank, 0)};
    for (int axis = 0; axis < port->rank; axis++) {
        item->dims[axis] = sl_max(port->dims[axis], 0);
    }
    return SL_OK;
}

static sl_status describe_whole(const sl_sequence_params *params, const sl_carried *sequence,
                                sl_tensor *whole, int *axis) {
    sl_tensor first;
    SL_TRY(describe_item(params, sequence, &first));
    *whole = first;
    whole->rank += params->drops_axis;
    if (whole->rank > SL_MAX_RANK) {
        return sl_fail(SL_CODE_UNSUPPORTED, "its result is past the limit of %d axes", SL_MAX_RANK);
    }
    SL_TRY(sl_resolve_axis(params->axis, whole->rank, axis));
    if (params->drops_axis) {
        memcpy(&whole->dims[*axis + 1], &first.dims[*axis],
               (size_t)(first.rank - *axis) * sizeof *first.dims);
    }
    whole->dims[*axis] = 0;
    for (size_t i = 0; i < sequence->length; i++) {
        const sl_tensor *item = &sequence->shelf->items[i]->live.tensor;
        sl_tensor wanted = first;
        if (!params->drops_axis) {
            wanted.dims[*axis] = item->dims[*axis];
        }
        if (!sl_tensor_same_dims(item, &wanted)) {
            return sl_fail(SL_CODE_ARGUMENT, "item %zu is %s, which cannot be joined to %s", i,
                           sl_tensor_text(item).text, sl_tensor_text(&first).text);
        }
        whole->dims[*axis] += params->drops_axis ? 1 : item->dims[*axis];
    }
    return SL_OK;
}

sl_status sl_control_join(sl_holder *holder, const sl_sequence_params *params,
                          const sl_carried *sequence, sl_carried **whole) {
    sl_tensor tensor;
    int axis = 0;
    SL_TRY(describe_whole(params, sequence, &tensor, &axis));
    SL_TRY(sl_control_create_tensor(holder, &tensor, whole));
    cut at = cut_along(&tensor, axis);
    size_t offset = 0;
    for (size_t i = 0; at.rows > 0 && i < sequence->length; i++) {
        const sl_carried *item =
            sequence->shelf->items[params->reversed ? sequence->length - 1 - i : i];
        size_t bytes = sl_tensor_bytes(&item->live.tensor) / at.rows;
        for (size_t row = 0; bytes > 0 && row < at.rows; row++) {
            SL_TRY(copy(*whole, row * at.row_bytes + offset, item, row * bytes, bytes));
        }
        offset += bytes;
    }
    return SL_OK;
}
