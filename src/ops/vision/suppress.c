/* Non-maximum suppression: greedy, by falling score, and of equal scores the first. */
#include <math.h>

#include "ops/reduce/selection.h"
#include "ops/shapes.h"

enum {
    BOXES,
    SCORES,
    MOST_BOXES,
    OVERLAP_LIMIT,
    SCORE_LIMIT
};

enum {
    COUNTS,
    PICKS,
    TOTAL
};

typedef struct candidate {
    float score;
    int32_t index;
} candidate;

typedef struct box {
    float low[2], high[2];
    float area;
} box;

/* The parameter says whether a box is its centre and size, as opposed to two corners. */
static sl_status suppress_parse(sl_attributes *attributes, void *params) {
    int64_t format = sl_attribute_int(attributes, "center_point_box", 0);
    *(bool *)params = format == 1;
    return format == 0 || format == 1
               ? SL_OK
               : sl_fail(SL_CODE_FORMAT, "attribute \"center_point_box\" must be 0 or 1");
}

static sl_dtype suppress_type(const sl_call *call, size_t output) {
    (void)call;
    return output == COUNTS ? SL_INT64 : SL_INT32;
}

/* An empty one counts as left out. */
static bool has_limit(const sl_call *call, size_t input) {
    return sl_input_of(call, input) && sl_tensor_count(call->inputs[input]) > 0;
}

static sl_status suppress_infer(sl_call *call) {
    SL_TRY(sl_require_float32_of_rank(call, SCORES, "scores", 3));
    const int64_t *dims = call->inputs[SCORES]->dims;
    SL_TRY(SL_REQUIRE_SHAPE(call, BOXES, "boxes", SL_FLOAT32, dims[0], dims[2], 4));
    for (size_t i = MOST_BOXES; i <= SCORE_LIMIT; i++) {
        if (has_limit(call, i)) {
            SL_TRY(sl_require_scalar(call, i, i == MOST_BOXES ? SL_INT64 : SL_FLOAT32));
        }
    }
    if (dims[2] > INT32_MAX) {
        return sl_fail(SL_CODE_UNSUPPORTED, "there are more than 2^31 boxes");
    }
    int64_t most =
        has_limit(call, MOST_BOXES) ? sl_element_as_int(call->known[MOST_BOXES], SL_INT64, 0) : 0;
    SL_TRY(sl_tensor_make(SL_INT64, 2, dims, call->outputs[COUNTS]));
    return sl_tensor_make(SL_INT32, 3, (int64_t[]){dims[0], dims[1], sl_clamp(most, 0, dims[2])},
                          call->outputs[PICKS]);
}

static sl_status suppress_prepare(sl_call *call, sl_work *work) {
    const sl_tensor *scores = call->inputs[SCORES];
    work->cost += 16 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(scores);
    work->may_refuse = has_limit(call, OVERLAP_LIMIT);
    work->scratch_bytes = (size_t)scores->dims[2] * sizeof(candidate) +
                          (size_t)call->outputs[PICKS]->dims[2] * sizeof(box);
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 1, 1);
    return SL_OK;
}

static void suppress_footprint(const sl_call *call, size_t input, const sl_region *region,
                               sl_region *needed) {
    (void)call;
    if (input <= SCORES) {
        sl_follow_axis(needed, 0, region, 0);
    }
    if (input == SCORES) {
        sl_follow_axis(needed, 1, region, 1);
    }
}

static bool precedes(candidate a, candidate b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
}

/* Settles `entry` at or below `at`, in a heap whose root is its best. */
static void sink(candidate *heap, int64_t count, int64_t at, candidate entry) {
    for (int64_t child = 2 * at + 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], entry)) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = entry;
}

/* A heap, because a class is usually full long before its candidates run out. NaN is never one. */
static int64_t gather_candidates(const sl_job *job, int64_t batch, int64_t class, candidate *heap) {
    const sl_tensor *tensor = job->call->inputs[SCORES];
    const float *scores = job->inputs[SCORES];
    int64_t first = batch * tensor->strides[0] + class * tensor->strides[1];
    const float *limit = has_limit(job->call, SCORE_LIMIT) ? job->inputs[SCORE_LIMIT] : NULL;
    int64_t count = 0;
    for (int32_t i = 0; i < tensor->dims[2]; i++) {
        float score = scores[first + i * tensor->strides[2]];
        if (limit ? score > *limit : !isnan(score)) {
            heap[count++] = (candidate){score, i};
        }
    }
    for (int64_t at = count / 2 - 1; at >= 0; at--) {
        sink(heap, count, at, heap[at]);
    }
    return count;
}

static box read_box(const sl_job *job, int64_t batch, int64_t index) {
    const int64_t *strides = job->call->inputs[BOXES]->strides;
    const float *values =
        (const float *)job->inputs[BOXES] + (batch * strides[0] + index * strides[1]);
    bool centred = *(const bool *)job->call->params;
    box read = {.area = 1};
    for (int side = 0; side < 2; side++) {
        float a = values[side * strides[2]];
        float b = values[(side + 2) * strides[2]];
        read.low[side] = centred ? a - b / 2 : fminf(a, b);
        read.high[side] = centred ? a + b / 2 : fmaxf(a, b);
        read.area *= read.high[side] - read.low[side];
    }
    return read;
}

static bool overlaps(const box *a, const box *b, float limit) {
    float shared = 1;
    for (int side = 0; side < 2; side++) {
        float low = a->low[side] > b->low[side] ? a->low[side] : b->low[side];
        float high = a->high[side] < b->high[side] ? a->high[side] : b->high[side];
        if (high <= low) {
            return false;
        }
        shared *= high - low;
    }
    return shared / (a->area + b->area - shared) > limit;
}

static void suppress_class(const sl_job *job, int64_t batch, int64_t class, float limit) {
    const int64_t *dims = job->call->outputs[PICKS]->dims;
    int64_t line = batch * dims[1] + class;
    int32_t *picks = job->outputs[PICKS];
    ((int64_t *)job->outputs[COUNTS])[line] = 0;
    if (dims[2] == 0 || !sl_job_goes_on(job, job->call->inputs[SCORES]->dims[2])) {
        return;
    }
    candidate *heap = job->scratch;
    box *kept = (void *)(heap + job->call->inputs[SCORES]->dims[2]);
    int64_t left = gather_candidates(job, batch, class, heap);
    int64_t count = 0;
    while (left > 0 && count < dims[2] && sl_job_goes_on(job, 1 + count)) {
        int32_t index = heap[0].index;
        left--;
        sink(heap, left, 0, heap[left]);
        kept[count] = read_box(job, batch, index);
        int64_t rival = count - 1; /* boxes of like scores are the likeliest to overlap */
        while (rival >= 0 && !overlaps(&kept[rival], &kept[count], limit)) {
            rival--;
        }
        if (rival < 0) {
            picks[line * dims[2] + count++] = index;
        }
    }
    ((int64_t *)job->outputs[COUNTS])[line] = count;
    while (count < dims[2]) {
        picks[line * dims[2] + count++] = 0;
    }
}

static sl_status suppress_run(const sl_job *job) {
    const sl_region *region = &job->region;
    float limit =
        has_limit(job->call, OVERLAP_LIMIT) ? *(const float *)job->inputs[OVERLAP_LIMIT] : 0;
    if (!(limit >= 0 && limit <= 1)) {
        return sl_fail(SL_CODE_ARGUMENT, "iou_threshold is %g; it must be from 0 to 1", limit);
    }
    for (int64_t batch = region->start[0]; batch < sl_region_end(region, 0); batch++) {
        for (int64_t class = region->start[1]; class < sl_region_end(region, 1); class ++) {
            suppress_class(job, batch, class, limit);
        }
    }
    return SL_OK;
}

const sl_op sl_op_suppress = {
    .name = "NonMaxSuppression",
    .min_inputs = 2,
    .max_inputs = 5,
    .max_outputs = 2,
    .shape_inputs = 1 << MOST_BOXES,
    .params_size = sizeof(bool),
    .parse = suppress_parse,
    .type = suppress_type,
    .infer = suppress_infer,
    .layout = sl_layout_any,
    .prepare = suppress_prepare,
    .footprint = suppress_footprint,
    .run = suppress_run,
};

static sl_status list_infer(sl_call *call) {
    int64_t dims[] = {sl_element_as_int(call->known[TOTAL], SL_INT64, 0), 3};
    return sl_tensor_make(SL_INT64, 2, dims, call->outputs[0]);
}

static sl_status list_run(const sl_job *job) {
    const int64_t *dims = job->call->inputs[PICKS]->dims;
    const int64_t *counts = job->inputs[COUNTS];
    const int32_t *picks = job->inputs[PICKS];
    int64_t *row = job->outputs[0];
    for (int64_t line = 0; line < dims[0] * dims[1]; line++) {
        for (int64_t i = 0; i < counts[line]; i++, row += 3) {
            row[0] = line / dims[1];
            row[1] = line % dims[1];
            row[2] = picks[line * dims[2] + i];
        }
    }
    return SL_OK;
}

const sl_op sl_op_list_boxes = {
    .name = "ListBoxes",
    .domain = "sluice",
    .min_inputs = 3,
    .max_inputs = 3,
    .shape_inputs = 1 << TOTAL,
    .infer = list_infer,
    .run = list_run,
};
