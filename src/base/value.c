/* Values in host memory, owned or borrowed. */
#include "base/value.h"

#include <string.h>

#include "base/allocator.h"
#include "base/os/machine.h"
#include "base/walk.h"

/* glibc maps a block of this size afresh each time, and faulting it in by small pages takes longer
 * than most operators take to fill it. */
#define NEVER_REUSED (32 * SL_MIB)

/* An owning value is one block: this header, then the elements. */
#define HEADER_BYTES sl_round_up(sizeof(sl_value), SL_CACHE_LINE)

sl_value sl_value_over(const sl_tensor *tensor, void *data) {
    sl_value value = {.tensor = *tensor, .data = data};
    sl_tensor_set_dense(&value.tensor);
    for (int axis = 0; axis < tensor->rank; axis++) {
        value.byte_strides[axis] =
            value.tensor.strides[axis] * (int64_t)sl_dtype_bytes(tensor->dtype);
    }
    return value;
}

static sl_status make_value(const sl_tensor *tensor, size_t element_bytes, sl_value **value) {
    sl_value *made = NULL;
    SL_TRY(sl_allocate(sl_system_allocator(), HEADER_BYTES + element_bytes, &made));
    *made = sl_value_over(tensor, (char *)made + HEADER_BYTES);
    *value = made;
    return SL_OK;
}

sl_status sl_value_allocate(const sl_tensor *tensor, sl_value **value) {
    size_t bytes = sl_tensor_bytes(tensor);
    SL_TRY(make_value(tensor, bytes, value));
    if (bytes >= NEVER_REUSED) {
        sl_os_prefer_huge_pages((*value)->data, bytes);
    }
    return SL_OK;
}

static sl_status describe(sl_dtype dtype, int rank, const int64_t *dims, sl_value *const *value,
                          sl_tensor *tensor) {
    if (!value || (rank > 0 && !dims)) {
        return sl_fail(SL_CODE_ARGUMENT, "a value needs its dimensions and a place for the result");
    }
    return sl_tensor_make(dtype, rank, dims, tensor);
}

sl_status sl_value_create(sl_dtype dtype, int rank, const int64_t *dims, sl_value **value) {
    sl_tensor tensor;
    SL_TRY(describe(dtype, rank, dims, value, &tensor));
    SL_TRY(sl_value_allocate(&tensor, value));
    memset((*value)->data, 0, sl_tensor_bytes(&tensor));
    return SL_OK;
}

sl_status sl_value_wrap(sl_dtype dtype, int rank, const int64_t *dims, const int64_t *byte_strides,
                        void *data, sl_value **value) {
    sl_tensor tensor;
    SL_TRY(describe(dtype, rank, dims, value, &tensor));
    SL_TRY(make_value(&tensor, 0, value));
    if (data || sl_tensor_count(&tensor) > 0) { /* an empty tensor lacks nothing */
        (*value)->data = data;
    }
    for (int axis = 0; byte_strides && axis < rank; axis++) {
        (*value)->byte_strides[axis] = byte_strides[axis];
    }
    return SL_OK;
}

sl_status sl_value_allocate_other(sl_kind kind, sl_dtype dtype, size_t count, sl_value **value) {
    sl_tensor list = {.dtype = SL_UINT64, .rank = 1, .dims = {(int64_t)count}};
    SL_TRY(sl_tensor_check(&list));
    list.dtype = dtype;
    SL_TRY(make_value(&list, count * sizeof(sl_value *), value));
    (*value)->kind = kind;
    (*value)->items = (sl_value **)memset((*value)->data, 0, count * sizeof(sl_value *));
    (*value)->data = NULL;
    return SL_OK;
}

sl_status sl_value_require_tensor(const sl_value *value) {
    if (value->kind == SL_KIND_TENSOR) {
        return SL_OK;
    }
    return sl_fail(SL_CODE_ARGUMENT, "the value is %s, not a tensor",
                   value->kind == SL_KIND_SEQUENCE ? "a sequence" : "an empty optional");
}

sl_status sl_value_create_sequence(sl_dtype dtype, sl_value *const *items, size_t count,
                                   sl_value **value) {
    if (!value || (count > 0 && !items)) {
        return sl_fail(SL_CODE_ARGUMENT, "a sequence needs its items and a place for the result");
    }
    for (size_t i = 0; i < count; i++) {
        if (!items[i] || items[i]->kind != SL_KIND_TENSOR || items[i]->tensor.dtype != dtype) {
            return sl_fail(SL_CODE_ARGUMENT, "item %zu of a sequence is not a tensor of %s", i,
                           sl_dtype_name(dtype));
        }
    }
    SL_TRY(sl_value_allocate_other(SL_KIND_SEQUENCE, dtype, count, value));
    for (size_t i = 0; i < count; i++) {
        (*value)->items[i] = items[i];
    }
    return SL_OK;
}

const sl_value *sl_value_item(const sl_value *value, size_t index) {
    return value->items && index < sl_value_count(value) ? value->items[index] : NULL;
}

void sl_value_release(sl_value *value) {
    for (size_t i = 0; value && value->items && i < sl_value_count(value); i++) {
        sl_value_release(value->items[i]);
    }
    if (value && value->close) {
        value->close(value);
    }
    sl_release(sl_system_allocator(), value, 0);
}

sl_kind sl_value_kind(const sl_value *value) {
    return value->kind;
}

sl_dtype sl_value_dtype(const sl_value *value) {
    return value->tensor.dtype;
}

int sl_value_rank(const sl_value *value) {
    return value->tensor.rank;
}

const int64_t *sl_value_dims(const sl_value *value) {
    return value->tensor.dims;
}

size_t sl_value_count(const sl_value *value) {
    return (size_t)sl_tensor_count(&value->tensor);
}

void *sl_value_data(const sl_value *value) {
    return value->data;
}

bool sl_value_is_dense(const sl_value *value) {
    const sl_tensor *tensor = &value->tensor;
    size_t size = sl_dtype_bytes(tensor->dtype);
    bool dense = (uintptr_t)value->data % size == 0;
    for (int axis = 0; dense && axis < tensor->rank; axis++) {
        dense = tensor->dims[axis] <= 1 ||
                value->byte_strides[axis] == tensor->strides[axis] * (int64_t)size;
    }
    return dense;
}

int64_t sl_leading_box(const sl_tensor *tensor, int64_t first, int64_t count, sl_region *box) {
    int64_t taken = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        int64_t stride = tensor->strides[axis];
        box->start[axis] = first / stride % tensor->dims[axis];
        box->count[axis] =
            taken == stride ? sl_min(count / stride, tensor->dims[axis] - box->start[axis]) : 1;
        taken *= box->count[axis];
    }
    return taken;
}

/* `box` is a run of elements, and `dense` holds just those. */
static void transfer(const sl_value *value, const sl_region *box, char *dense, bool to_dense) {
    int64_t first = sl_region_offset(box, &value->tensor);
    int64_t size = (int64_t)sl_dtype_bytes(value->tensor.dtype);
    sl_tensor in_bytes = value->tensor;
    memcpy(in_bytes.strides, value->byte_strides, sizeof in_bytes.strides);
    const sl_tensor *tensors[] = {&value->tensor, &in_bytes};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, box, tensors, 2); more; more = sl_walk_next(&walk)) {
        int64_t run = walk.step[1] == size ? walk.length : 1;
        for (int64_t i = 0; i < walk.length; i += run) {
            char *packed = dense + (walk.offset[0] - first + i) * size;
            char *strided = (char *)value->data + walk.offset[1] + i * walk.step[1];
            memcpy(to_dense ? packed : strided, to_dense ? strided : packed, (size_t)(run * size));
        }
    }
}

void sl_value_gather(const sl_value *value, void *dense) {
    sl_region whole = sl_region_whole(&value->tensor);
    transfer(value, &whole, dense, true);
}

void sl_value_scatter(sl_value *value, const void *dense) {
    sl_region whole = sl_region_whole(&value->tensor);
    transfer(value, &whole, (char *)dense, false);
}

void sl_value_gather_run(const sl_value *value, int64_t first, int64_t count, void *to) {
    int64_t size = (int64_t)sl_dtype_bytes(value->tensor.dtype);
    for (int64_t done = 0; done < count;) {
        sl_region box = {0};
        int64_t taken = sl_leading_box(&value->tensor, first + done, count - done, &box);
        transfer(value, &box, (char *)to + done * size, true);
        done += taken;
    }
}

static void address_range(const sl_value *value, uintptr_t *low, uintptr_t *high) {
    *low = (uintptr_t)value->data;
    *high = *low + sl_dtype_bytes(value->tensor.dtype);
    for (int axis = 0; axis < value->tensor.rank; axis++) {
        int64_t reach = (value->tensor.dims[axis] - 1) * value->byte_strides[axis];
        *(reach < 0 ? low : high) += (uintptr_t)reach;
    }
}

bool sl_values_overlap(const sl_value *a, const sl_value *b) {
    for (size_t i = 0; sl_value_item(b, i); i++) {
        if (sl_values_overlap(a, sl_value_item(b, i))) {
            return true;
        }
    }
    if (!a->data || !b->data || sl_value_count(a) == 0 || sl_value_count(b) == 0) {
        return false;
    }
    uintptr_t a_low, a_high, b_low, b_high;
    address_range(a, &a_low, &a_high);
    address_range(b, &b_low, &b_high);
    return a_low < b_high && b_low < a_high;
}
