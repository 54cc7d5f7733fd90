/* The stages of a call, and evaluating small ones on the spot. */
#include "ops/call.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "ops/support.h"
#include "ops/user.h"

enum {
    FREE_TO_FOLD = 1024 /* more than any arithmetic on shapes takes */
};

sl_status sl_call_allocate(sl_call *call, sl_arena *arena) {
    SL_TRY(sl_arena_allocate(arena, 1, call->op->state_size, &call->state));
    SL_TRY(SL_NEW(arena, call->inputs, call->input_count));
    SL_TRY(SL_NEW(arena, call->known, call->input_count));
    return SL_NEW(arena, call->outputs, call->output_count);
}

sl_dtype sl_call_output_type(const sl_call *call, size_t output) {
    return call->op->type ? call->op->type(call, output) : sl_input_type(call, 0);
}

bool sl_call_widens(const sl_call *call, size_t input) {
    bool is_read_by_infer = input < 32 && (call->op->shape_inputs >> input & 1);
    return sl_dtype_is_half(sl_input_type(call, input)) && !is_read_by_infer;
}

/* A call is in half precision if the first of its floats is. */
static bool is_in_half_precision(const sl_call *call) {
    size_t i = 0;
    while (i < call->input_count && !sl_dtype_is_float(sl_input_type(call, i))) {
        i++;
    }
    return sl_call_widens(call, i) &&
           sl_size_max(call->input_count, call->output_count) <= SL_MOST_WIDENED;
}

bool sl_call_wants_float32(const sl_call *call) {
    return call->needs_float32 ||
           ((call->op->traits & SL_OP_IN_FLOAT32) && is_in_half_precision(call));
}

static sl_status infer_in_float32(sl_call *call) {
    sl_tensor tensors[SL_MOST_WIDENED];
    const sl_tensor *inputs[SL_MOST_WIDENED];
    const void *known[SL_MOST_WIDENED];
    for (size_t i = 0; i < call->input_count; i++) {
        inputs[i] = call->inputs[i];
        known[i] = call->known[i];
        if (sl_call_widens(call, i)) {
            tensors[i] = *call->inputs[i];
            tensors[i].dtype = SL_FLOAT32;
            inputs[i] = &tensors[i];
            known[i] = NULL;
        }
    }
    sl_call wide = *call;
    wide.inputs = inputs;
    wide.known = known;
    if (call->op->state_size) {
        memset(call->state, 0, call->op->state_size);
    }
    SL_TRY(call->op->infer(&wide));
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            call->outputs[i]->dtype = sl_call_output_type(call, i);
        }
    }
    call->needs_float32 = true;
    return SL_OK;
}

static sl_status infer(sl_call *call) {
    sl_status status = call->op->infer(call);
    if (sl_status_code(status) != SL_CODE_UNSUPPORTED || (call->op->traits & SL_OP_OPAQUE) ||
        sl_user_op_definition(call->op) || !is_in_half_precision(call)) {
        return status;
    }
    sl_status_release(status);
    return infer_in_float32(call);
}

sl_status sl_call_infer(sl_call *call) {
    SL_TRY(infer(call));
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            assert(sl_user_op_definition(call->op) ||
                   call->outputs[i]->dtype == sl_call_output_type(call, i));
            SL_TRY(sl_tensor_check(call->outputs[i]));
            sl_tensor_set_dense(call->outputs[i]);
        }
    }
    return SL_OK;
}

sl_layout sl_call_layout(const sl_call *call, size_t input) {
    if (call->op->traits & SL_OP_SHAPE_ONLY) {
        return SL_LAYOUT_UNREAD;
    }
    if (call->op->view) {
        return input == 0 ? SL_LAYOUT_ANY : SL_LAYOUT_UNREAD;
    }
    return call->op->layout ? call->op->layout(call, input) : SL_LAYOUT_DENSE;
}

bool sl_layout_holds(sl_layout layout, const sl_tensor *tensor) {
    int last = tensor->rank - 1;
    switch (layout) {
    case SL_LAYOUT_DENSE: return sl_tensor_is_dense(tensor);
    case SL_LAYOUT_ROWS: return last < 0 || tensor->dims[last] <= 1 || tensor->strides[last] == 1;
    case SL_LAYOUT_COLUMNS: return tensor->dims[last - 1] <= 1 || tensor->strides[last - 1] == 1;
    case SL_LAYOUT_CHANNELS_LAST: return sl_tensor_is_channels_last(tensor);
    case SL_LAYOUT_PANELS: return false;
    default: return true;
    }
}

void sl_layout_apply(sl_layout layout, sl_tensor *tensor) {
    if (layout == SL_LAYOUT_CHANNELS_LAST) {
        sl_tensor_set_channels_last(tensor);
        return;
    }
    sl_tensor_set_dense(tensor);
    if (layout == SL_LAYOUT_COLUMNS) {
        int last = tensor->rank - 1;
        tensor->strides[last] = tensor->dims[last - 1];
        tensor->strides[last - 1] = 1;
    }
}

bool sl_call_has_work(const sl_call *call) {
    bool has = false;
    for (size_t i = 0; !has && i < call->output_count; i++) {
        has = call->outputs[i] && sl_tensor_count(call->outputs[i]) > 0;
    }
    return has;
}

sl_status sl_call_prepare(sl_call *call, unsigned threads, sl_work *work) {
    int64_t count = sl_tensor_count(call->outputs[0]);
    *work = (sl_work){.output = call->outputs[0],
                      .threads = threads,
                      .cost = SL_COST_PER_ELEMENT * (double)count};
    if (!sl_call_has_work(call)) {
        return SL_OK;
    }
    if (count == 0 && !(call->op->traits & SL_OP_RUNS_EMPTY)) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "the first output is %s, which is empty, so no other can be computed",
                       sl_tensor_text(call->outputs[0]).text);
    }
    return call->op->prepare ? call->op->prepare(call, work) : SL_OK;
}

/* A call that is one kernel function, as Dropout is at inference, draws nothing. */
static bool may_draw(const sl_call *call) {
    sl_formula formula;
    return (call->op->traits & SL_OP_RANDOM) &&
           !(call->op->formula && call->op->formula(call, &formula));
}

bool sl_call_can_fold(const sl_call *call) {
    bool can = !(call->op->traits & SL_OP_OPAQUE) && !may_draw(call) && !call->needs_float32;
    for (size_t i = 0; can && i < call->input_count; i++) {
        if (call->inputs[i]) {
            sl_layout layout = sl_call_layout(call, i);
            can = layout == SL_LAYOUT_UNREAD ||
                  (call->known[i] && sl_layout_holds(layout, call->inputs[i]));
        }
    }
    for (size_t i = 0; can && i < call->output_count; i++) {
        can = !call->outputs[i] || sl_tensor_bytes(call->outputs[i]) <= SL_SMALL_CONSTANT;
    }
    return can;
}

/* Makes a strided result row-major, copying it only if it is not. */
static sl_status settle(const sl_call *call, sl_tensor *tensor, sl_arena *arena,
                        const void **result) {
    sl_tensor strided = *tensor;
    sl_tensor_set_dense(tensor);
    if (!sl_tensor_is_dense(&strided)) {
        void *dense = NULL;
        SL_TRY(sl_arena_allocate(arena, 1, sl_tensor_bytes(tensor), &dense));
        sl_region whole = sl_region_whole(tensor);
        sl_copy_region(call->kernels, &whole, tensor, dense, &strided, *result);
        *result = dense;
    }
    return SL_OK;
}

static sl_status compute(sl_job *job, const sl_work *work, sl_arena *arena, void **outputs) {
    const sl_call *call = job->call;
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            SL_TRY(sl_arena_allocate(arena, 1, sl_tensor_bytes(call->outputs[i]), &outputs[i]));
        }
    }
    job->outputs = outputs;
    if (work->scratch_bytes) {
        SL_TRY(sl_allocate(arena->allocator, work->scratch_bytes, &job->scratch));
    }
    sl_region whole = sl_region_whole(work->output);
    size_t tiles = sl_call_has_work(call) ? sl_work_tile_count(work) : 0;
    sl_status status = SL_OK;
    for (size_t i = 0; !status && i < tiles; i++) {
        status = sl_work_tile(work, &whole, i, &job->region) ? call->op->run(job) : SL_OK;
    }
    sl_release(arena->allocator, job->scratch, work->scratch_bytes);
    return status;
}

static sl_status collect(sl_call *call, sl_arena *arena, const void **results) {
    for (size_t i = 0; i < call->output_count; i++) {
        sl_tensor *output = call->outputs[i];
        if (output && call->op->view) {
            int64_t offset = 0;
            if (sl_tensor_count(output) > 0) {
                call->op->view(call, i, &offset);
            }
            results[i] =
                (const char *)call->known[0] + offset * (int64_t)sl_dtype_bytes(output->dtype);
        }
        if (output) {
            SL_TRY(settle(call, output, arena, &results[i]));
        }
    }
    return SL_OK;
}

static double price_of(const sl_call *call, const sl_work *work) {
    double bytes = 0;
    for (size_t i = 0; i < call->output_count; i++) {
        bytes += call->outputs[i] ? (double)sl_tensor_bytes(call->outputs[i]) : 0;
    }
    return fmax(bytes + (double)work->scratch_bytes, work->cost / SL_COST_PER_ELEMENT);
}

/* Undoes `arrange` and `prepare`. */
static sl_status infer_again(sl_call *call) {
    memset(call->state, 0, call->op->state_size);
    return sl_call_infer(call);
}

sl_status sl_call_fold(sl_call *call, sl_arena *arena, int64_t *allowance, const void ***results) {
    *results = NULL;
    sl_work work = {0};
    if (call->op->arrange) {
        call->op->arrange(call);
    }
    SL_TRY(call->op->view ? SL_OK : sl_call_prepare(call, 1, &work));
    sl_watch watch = {.credit = *allowance + FREE_TO_FOLD};
    double price = price_of(call, &work);
    if (price > (double)watch.credit) {
        return infer_again(call);
    }
    watch.credit -= (int64_t)price;
    const void **made = NULL;
    SL_TRY(SL_NEW(arena, made, call->output_count));
    sl_job job = {.call = call, .inputs = call->known, .watch = &watch};
    sl_status status = call->op->view ? SL_OK : compute(&job, &work, arena, (void **)made);
    *allowance = sl_clamp(watch.credit, 0, *allowance);
    SL_TRY(status);
    if (watch.credit < 0) {
        return infer_again(call);
    }
    *results = made;
    return collect(call, arena, made);
}
