/* The plain path of the normalisations; and MeanVarianceNormalization, which has no other. */
#include "ops/normalize/standardize.h"

#include <math.h>

#include "base/walk.h"

sl_region sl_group_first(const sl_region *region, int rank, uint32_t whole) {
    sl_region group = *region;
    for (int axis = 0; axis < rank; axis++) {
        group.count[axis] = whole >> axis & 1 ? region->count[axis] : 1;
    }
    return group;
}

bool sl_group_next(const sl_region *region, int rank, uint32_t whole, sl_region *group) {
    for (int axis = rank; axis-- > 0;) {
        if (!(whole >> axis & 1)) {
            if (++group->start[axis] < region->start[axis] + region->count[axis]) {
                return true;
            }
            group->start[axis] = region->start[axis];
        }
    }
    return false;
}

static void load(sl_number *to, sl_operand from, const sl_walk *walk, size_t operand, int64_t first,
                 int64_t count) {
    sl_numbers_load(to, true, from.data, from.tensor->dtype,
                    walk->offset[operand] + first * walk->step[operand], walk->step[operand],
                    count);
}

/* The mean of x - centre, or of its square. */
static double average(const sl_job *job, const sl_region *group, double centre, bool squares) {
    sl_operand x = sl_operand_input(job, 0);
    sl_tensor order = *x.tensor;
    sl_tensor_set_dense(&order);
    sl_number strip[SL_NUMBER_STRIP];
    double sum = 0;
    int64_t terms = 0;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, group, (const sl_tensor *[]){&order, x.tensor}, 2); more;
         more = sl_walk_next(&walk)) {
        for (int64_t first = 0; first < walk.length; first += SL_NUMBER_STRIP) {
            int64_t count = sl_min(SL_NUMBER_STRIP, walk.length - first);
            load(strip, x, &walk, 1, first, count);
            for (int64_t i = 0; i < count; i++) {
                double term = strip[i].real - centre;
                sum += squares ? term * term : term;
            }
        }
        terms += walk.length;
    }
    return sum / (double)terms;
}

sl_moments sl_group_measure(const sl_job *job, const sl_region *group, bool centred) {
    double mean = centred ? average(job, group, 0, false) : 0;
    return (sl_moments){mean, average(job, group, mean, true)};
}

static void standardize_strip(const sl_job *job, const sl_standardization *how, const sl_walk *walk,
                              int64_t first, int64_t count) {
    sl_number y[SL_NUMBER_STRIP];
    sl_number other[SL_NUMBER_STRIP];
    load(y, sl_operand_input(job, 0), walk, 1, first, count);
    for (int64_t i = 0; i < count; i++) {
        y[i].real = (y[i].real - how->mean) * how->factor;
    }
    if (how->scale.tensor) {
        load(other, how->scale, walk, 2, first, count);
        for (int64_t i = 0; i < count; i++) {
            y[i].real *= other[i].real;
        }
    }
    if (how->bias.tensor) {
        load(other, how->bias, walk, 3, first, count);
        for (int64_t i = 0; i < count; i++) {
            y[i].real += other[i].real;
        }
    }
    sl_numbers_store(y, true, job->outputs[0], job->call->outputs[0]->dtype,
                     walk->offset[0] + first * walk->step[0], walk->step[0], count);
}

void sl_group_standardize(const sl_job *job, const sl_region *group,
                          const sl_standardization *how) {
    const sl_tensor *tensors[] = {job->call->outputs[0], job->call->inputs[0], how->scale.tensor,
                                  how->bias.tensor};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, group, tensors, 4); more; more = sl_walk_next(&walk)) {
        for (int64_t first = 0; first < walk.length; first += SL_NUMBER_STRIP) {
            standardize_strip(job, how, &walk, first, sl_min(SL_NUMBER_STRIP, walk.length - first));
        }
    }
}

typedef struct moments_params {
    sl_ints axes;
    float epsilon; /* added to the deviation, not to the variance */
} moments_params;

static sl_status moments_parse(sl_attributes *attributes, void *params) {
    static const int64_t all_but_channels[] = {0, 2, 3};
    moments_params *moments = params;
    moments->axes = sl_attribute_ints(attributes, "axes");
    if (!moments->axes.items) {
        moments->axes = (sl_ints){all_but_channels, SL_COUNT_OF(all_but_channels)};
    }
    moments->epsilon = sl_attribute_float(attributes, "epsilon", 1e-9F);
    return SL_OK;
}

/* The state is a bit for each axis that a group spans. */
static sl_status moments_infer(sl_call *call) {
    uint32_t *whole = call->state;
    sl_int_list axes;
    SL_TRY(sl_require_types(call, 0, SL_FLOATS));
    SL_TRY(sl_int_list_read(call, ((const moments_params *)call->params)->axes, 1, &axes));
    SL_TRY(sl_int_list_to_axes(&axes, call->inputs[0]->rank, whole));
    *whole = axes.count == 0 ? UINT32_MAX : *whole;
    return sl_infer_same(call);
}

static sl_status moments_prepare(sl_call *call, sl_work *work) {
    work->cost = SL_WIDENED_COST * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide_outer(work, *(const uint32_t *)call->state);
    return SL_OK;
}

static sl_status moments_run(const sl_job *job) {
    const moments_params *params = job->call->params;
    uint32_t whole = *(const uint32_t *)job->call->state;
    int rank = job->call->outputs[0]->rank;
    sl_region group = sl_group_first(&job->region, rank, whole);
    do {
        sl_moments moments = sl_group_measure(job, &group, true);
        sl_standardization how = {.mean = moments.mean,
                                  .factor = 1 / (sqrt(moments.variance) + params->epsilon)};
        sl_group_standardize(job, &group, &how);
    } while (sl_group_next(&job->region, rank, whole, &group));
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "MeanVarianceNormalization",
    .since = 9,
    .min_inputs = 1,
    .max_inputs = 1,
    .traits = SL_OP_IN_PLACE,
    .params_size = sizeof(moments_params),
    .state_size = sizeof(uint32_t),
    .parse = moments_parse,
    .infer = moments_infer,
    .layout = sl_layout_any,
    .arrange = sl_arrange_like_input,
    .prepare = moments_prepare,
    .footprint = sl_footprint_pointwise,
    .run = moments_run,
}};

SL_OP_FAMILY(standardize, rows);
