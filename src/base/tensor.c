/* Arithmetic on shapes and strides. */
#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>

static sl_status check_rank(int rank) {
    if (rank < 0 || rank > SL_MAX_RANK) {
        return sl_fail(SL_CODE_UNSUPPORTED, "a tensor has %d dimensions; the limit is %d", rank,
                       SL_MAX_RANK);
    }
    return SL_OK;
}

sl_status sl_tensor_check(const sl_tensor *tensor) {
    SL_TRY(check_rank(tensor->rank));
    if (sl_dtype_bytes(tensor->dtype) == 0) {
        return sl_fail(SL_CODE_UNSUPPORTED, "%s tensors are not supported",
                       sl_dtype_name(tensor->dtype));
    }
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->dims[axis] < 0) {
            return sl_fail(SL_CODE_ARGUMENT, "%s has a negative dimension",
                           sl_tensor_text(tensor).text);
        }
        if (!sl_checked_multiply(count, sl_max(tensor->dims[axis], 1), &count) ||
            count > SL_MAX_ELEMENTS) {
            return sl_fail(SL_CODE_UNSUPPORTED, "%s is past the limit of 2^40 elements",
                           sl_tensor_text(tensor).text);
        }
    }
    return SL_OK;
}

sl_status sl_tensor_make(sl_dtype dtype, int rank, const int64_t *dims, sl_tensor *tensor) {
    SL_TRY(check_rank(rank));
    sl_tensor made = {.dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        made.dims[axis] = dims[axis];
    }
    SL_TRY(sl_tensor_check(&made));
    sl_tensor_set_dense(&made);
    *tensor = made;
    return SL_OK;
}

int64_t sl_tensor_span(const sl_tensor *tensor, int first, int last) {
    int64_t count = 1;
    for (int axis = first; axis < last; axis++) {
        count *= tensor->dims[axis];
    }
    return count;
}

bool sl_tensor_same_dims(const sl_tensor *a, const sl_tensor *b) {
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++) {
        same = a->dims[axis] == b->dims[axis];
    }
    return same;
}

bool sl_tensor_same_layout(const sl_tensor *a, const sl_tensor *b) {
    if (!sl_tensor_same_dims(a, b)) {
        return false;
    }
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->dims[axis] > 1 && a->strides[axis] != b->strides[axis]) {
            return sl_tensor_count(a) == 0;
        }
    }
    return true;
}

bool sl_tensor_is_dense(const sl_tensor *tensor) {
    int64_t expected = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->dims[axis] > 1 && tensor->strides[axis] != expected) {
            return sl_tensor_count(tensor) == 0;
        }
        expected *= tensor->dims[axis];
    }
    return true;
}

bool sl_tensor_is_channels_last(const sl_tensor *tensor) {
    sl_tensor wanted = *tensor;
    sl_tensor_set_channels_last(&wanted);
    return sl_tensor_same_layout(tensor, &wanted);
}

void sl_tensor_set_dense(sl_tensor *tensor) {
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        tensor->strides[axis] = stride;
        stride *= sl_max(tensor->dims[axis], 1);
    }
}

void sl_tensor_set_order(sl_tensor *tensor, const int *order) {
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        tensor->strides[order[i]] = stride;
        stride *= sl_max(tensor->dims[order[i]], 1);
    }
}

void sl_tensor_set_channels_last(sl_tensor *tensor) {
    int order[SL_MAX_RANK] = {0};
    for (int i = 1; i < tensor->rank; i++) {
        order[i] = i + 1 < tensor->rank ? i + 1 : 1;
    }
    sl_tensor_set_order(tensor, order);
}

static int64_t nesting_key(const sl_tensor *tensor, int axis) {
    int64_t stride = tensor->strides[axis];
    return tensor->dims[axis] == 1 || stride == 0 ? INT64_MAX : sl_max(stride, -stride);
}

void sl_tensor_order(const sl_tensor *tensor, int *order) {
    for (int axis = 0; axis < tensor->rank; axis++) { /* a stable insertion sort */
        int at = axis;
        for (; at > 0 && nesting_key(tensor, order[at - 1]) < nesting_key(tensor, axis); at--) {
            order[at] = order[at - 1];
        }
        order[at] = axis;
    }
}

static int64_t dim_from_end(const sl_tensor *tensor, int place) {
    return place <= tensor->rank ? tensor->dims[tensor->rank - place] : 1;
}

sl_status sl_tensor_broadcast(sl_tensor *result, const sl_tensor *other) {
    sl_tensor wide = *result;
    wide.rank = (int)sl_max(result->rank, other->rank);
    for (int place = 1; place <= wide.rank; place++) {
        int64_t a = dim_from_end(result, place);
        int64_t b = dim_from_end(other, place);
        if (a != b && a != 1 && b != 1) {
            return sl_fail(SL_CODE_ARGUMENT, "%s and %s cannot be broadcast together",
                           sl_tensor_text(result).text, sl_tensor_text(other).text);
        }
        wide.dims[wide.rank - place] = a == 1 ? b : a;
    }
    *result = wide;
    return SL_OK;
}

bool sl_tensor_broadcasts_to(const sl_tensor *tensor, const sl_tensor *target) {
    bool fits = tensor->rank <= target->rank;
    for (int place = 1; fits && place <= tensor->rank; place++) {
        int64_t dim = dim_from_end(tensor, place);
        fits = dim == 1 || dim == dim_from_end(target, place);
    }
    return fits;
}

sl_region sl_region_whole(const sl_tensor *tensor) {
    sl_region region = {{0}, {0}};
    for (int axis = 0; axis < tensor->rank; axis++) {
        region.count[axis] = tensor->dims[axis];
    }
    return region;
}

int64_t sl_region_offset(const sl_region *region, const sl_tensor *tensor) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        offset += region->start[axis] * tensor->strides[axis];
    }
    return offset;
}

sl_short_text sl_tensor_text(const sl_tensor *tensor) {
    sl_short_text out; /* room for the longest name and SL_MAX_RANK numbers of 20 characters */
    size_t at = (size_t)snprintf(out.text, sizeof out.text, "%s [", sl_dtype_name(tensor->dtype));
    for (int axis = 0; axis < tensor->rank; axis++) {
        at += (size_t)snprintf(out.text + at, sizeof out.text - at, "%s%" PRId64, axis ? "," : "",
                               tensor->dims[axis]);
    }
    (void)snprintf(out.text + at, sizeof out.text - at, "]");
    return out;
}
