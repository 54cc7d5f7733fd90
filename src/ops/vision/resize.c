/* Resize and Upsample: their attributes, and the length and scale of each axis. */
#include <inttypes.h>
#include <math.h>

#include "ops/backward/spread.h"
#include "ops/support.h"
#include "ops/vision/resample.h"

typedef enum aspect_policy {
    ASPECT_STRETCH,
    ASPECT_NOT_LARGER,
    ASPECT_NOT_SMALLER
} aspect_policy;

typedef struct resize_params {
    sl_sampling sampling;
    sl_ints axes;
    aspect_policy policy;
    const sl_attribute *scales; /* Upsample's, before they became an input */
} resize_params;

/* Resize's inputs from opset 11. */
enum {
    ROI = 1,
    SCALES,
    SIZES
};

static const char *const filters[] = {"nearest", "linear", "cubic", NULL};

static sl_status early_parse(sl_attributes *attributes, void *params) {
    static const char *const early_filters[] = {"nearest", "linear", NULL};
    resize_params *resize = params;
    resize->sampling =
        (sl_sampling){.filter = (sl_filter)sl_attribute_choice(attributes, "mode", early_filters),
                      .mapping = SL_MAP_ASYMMETRIC,
                      .rounding = SL_ROUND_BY_SCALE};
    if (attributes->opset < 9) {
        resize->scales = sl_attribute_find(attributes, "scales", SL_ATTRIBUTE_FLOATS);
        if (!resize->scales) {
            return sl_fail(SL_CODE_FORMAT, "attribute \"scales\" is missing");
        }
    }
    return SL_OK;
}

static sl_status resize_parse(sl_attributes *attributes, void *params) {
    static const char *const mappings[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    resize_params *resize = params;
    resize->sampling = (sl_sampling){
        .filter = (sl_filter)sl_attribute_choice(attributes, "mode", filters),
        .mapping =
            (sl_mapping)sl_attribute_choice(attributes, "coordinate_transformation_mode", mappings),
        .rounding = (sl_rounding)sl_attribute_choice(attributes, "nearest_mode", roundings),
        .antialias = sl_attribute_int(attributes, "antialias", 0) != 0,
        .exclude_outside = sl_attribute_int(attributes, "exclude_outside", 0) != 0,
        .cubic_coefficient = sl_attribute_float(attributes, "cubic_coeff_a", -0.75F),
        .extrapolation = sl_attribute_float(attributes, "extrapolation_value", 0),
    };
    resize->axes = sl_attribute_ints(attributes, "axes");
    resize->policy =
        (aspect_policy)sl_attribute_choice(attributes, "keep_aspect_ratio_policy", policies);
    return SL_OK;
}

/* The axes that scales, sizes and a region of interest speak of, in their order. */
typedef struct chosen {
    int count;
    sl_sampled_axis *axes[SL_MAX_RANK];
} chosen;

static sl_status choose_axes(sl_call *call, chosen *list) {
    const resize_params *params = call->params;
    sl_resample *state = call->state;
    const sl_tensor *x = call->inputs[0];
    if (x->rank < 1) {
        return sl_fail(SL_CODE_ARGUMENT, "the input is a scalar; it needs an axis to resize");
    }
    if (params->sampling.filter != SL_FILTER_NEAREST && x->dtype != SL_FLOAT32) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the input is %s; mode \"%s\" supports only float32",
                       sl_tensor_text(x).text, filters[params->sampling.filter]);
    }
    state->sampling = params->sampling;
    for (int axis = 0; axis < x->rank; axis++) {
        state->axes[axis] = (sl_sampled_axis){.input = x->dims[axis],
                                              .output = x->dims[axis],
                                              .numerator = 1,
                                              .denominator = 1,
                                              .crop_end = 1};
        list->axes[axis] = &state->axes[axis];
    }
    list->count = params->axes.count ? 0 : x->rank;
    uint32_t seen = 0;
    for (size_t i = 0; i < params->axes.count; i++) {
        int axis = 0;
        SL_TRY(sl_resolve_axis(params->axes.items[i], x->rank, &axis));
        if (seen >> axis & 1) {
            return sl_fail(SL_CODE_ARGUMENT, "attribute \"axes\" lists axis %d twice", axis);
        }
        seen |= 1U << axis;
        list->axes[list->count++] = &state->axes[axis];
    }
    return SL_OK;
}

/* Exporters write an empty tensor for an input that they mean to leave out. */
static bool is_given(const sl_call *call, size_t input) {
    return sl_input_of(call, input) && sl_tensor_count(call->inputs[input]) > 0;
}

static sl_status known_reals(const sl_call *call, size_t input, const char *name, int count,
                             double *values) {
    const sl_tensor *tensor = call->inputs[input];
    if (!sl_dtype_is_float(tensor->dtype) || tensor->rank != 1 || tensor->dims[0] != count) {
        return sl_fail(SL_CODE_ARGUMENT, "\"%s\" is %s; it must list %d floats", name,
                       sl_tensor_text(tensor).text, count);
    }
    for (int i = 0; i < count; i++) {
        values[i] = sl_element_as_double(call->known[input], tensor->dtype, i);
    }
    return SL_OK;
}

static sl_status set_output(sl_sampled_axis *axis, double length) {
    if (length > (double)SL_MAX_ELEMENTS) {
        return sl_fail(SL_CODE_UNSUPPORTED, "a length of %g is past the limit of 2^40", length);
    }
    axis->output = (int64_t)length;
    return SL_OK;
}

static sl_status apply_scales(const chosen *list, const double *scales) {
    for (int i = 0; i < list->count; i++) {
        sl_sampled_axis *axis = list->axes[i];
        if (!(scales[i] > 0) || !isfinite(scales[i])) {
            return sl_fail(SL_CODE_ARGUMENT, "\"scales\" holds %g; it must be positive and finite",
                           scales[i]);
        }
        axis->numerator = scales[i];
        /* In float32, where that holds every whole number, so that 10 x 0.7 is 7. */
        double length = (double)axis->input * scales[i];
        SL_TRY(set_output(axis, floor(length < 0x1p24 ? (float)length : length)));
    }
    return SL_OK;
}

/* Gives every chosen axis the smallest or the largest of their scales. */
static sl_status keep_aspect(const chosen *list, aspect_policy policy) {
    sl_sampled_axis best = *list->axes[0];
    for (int i = 1; i < list->count; i++) {
        const sl_sampled_axis *axis = list->axes[i];
        bool smaller = axis->numerator * best.denominator < best.numerator * axis->denominator;
        best = smaller == (policy == ASPECT_NOT_LARGER) ? *axis : best;
    }
    for (int i = 0; i < list->count; i++) {
        sl_sampled_axis *axis = list->axes[i];
        axis->numerator = best.numerator;
        axis->denominator = best.denominator;
        SL_TRY(set_output(axis, round((double)axis->input * best.numerator / best.denominator)));
    }
    return SL_OK;
}

static sl_status apply_sizes(const sl_call *call, const chosen *list) {
    const resize_params *params = call->params;
    int64_t sizes[SL_MAX_RANK];
    int count = 0;
    SL_TRY(sl_known_ints(call, SIZES, sizes, &count));
    if (count != list->count) {
        return sl_fail(SL_CODE_ARGUMENT, "\"sizes\" has %d values; it needs %d", count,
                       list->count);
    }
    for (int i = 0; i < count; i++) {
        sl_sampled_axis *axis = list->axes[i];
        if (sizes[i] < 0 || (sizes[i] > 0 && axis->input == 0)) {
            return sl_fail(SL_CODE_ARGUMENT,
                           "a length of %" PRId64 " cannot be resized to %" PRId64, axis->input,
                           sizes[i]);
        }
        SL_TRY(set_output(axis, (double)sizes[i]));
        if (axis->input > 0) {
            axis->numerator = (double)sizes[i];
            axis->denominator = (double)axis->input;
        }
    }
    return params->policy == ASPECT_STRETCH ? SL_OK : keep_aspect(list, params->policy);
}

static sl_status apply_crop(const sl_call *call, const chosen *list) {
    double roi[2 * SL_MAX_RANK] = {0};
    if (!is_given(call, ROI)) {
        return sl_fail(SL_CODE_ARGUMENT, "\"tf_crop_and_resize\" needs the input \"roi\"");
    }
    SL_TRY(known_reals(call, ROI, "roi", 2 * list->count, roi));
    for (int i = 0; i < 2 * list->count; i++) {
        if (!(fabs(roi[i]) <= (double)SL_MAX_ELEMENTS)) {
            return sl_fail(SL_CODE_ARGUMENT, "\"roi\" holds %g; it must be within 2^40", roi[i]);
        }
    }
    for (int i = 0; i < list->count; i++) {
        list->axes[i]->crop_start = roi[i];
        list->axes[i]->crop_end = roi[list->count + i];
    }
    return SL_OK;
}

static void describe_output(sl_call *call) {
    sl_resample *state = call->state;
    sl_tensor *y = call->outputs[0];
    *y = *call->inputs[0];
    for (int i = 0; i < y->rank; i++) {
        sl_sampled_axis *axis = &state->axes[i];
        axis->resized =
            axis->numerator != axis->denominator || axis->crop_start != 0 || axis->crop_end != 1;
        y->dims[i] = axis->output;
    }
}

static sl_status early_infer(sl_call *call) {
    const resize_params *params = call->params;
    chosen list = {0};
    double scales[SL_MAX_RANK] = {0};
    SL_TRY(choose_axes(call, &list));
    if (!params->scales) {
        SL_TRY(known_reals(call, 1, "scales", list.count, scales));
    } else if (params->scales->count != (size_t)list.count) {
        return sl_fail(SL_CODE_ARGUMENT, "attribute \"scales\" has %zu values; it needs %d",
                       params->scales->count, list.count);
    }
    for (int i = 0; params->scales && i < list.count; i++) {
        scales[i] = params->scales->reals[i];
    }
    SL_TRY(apply_scales(&list, scales));
    describe_output(call);
    return SL_OK;
}

static sl_status resize_infer(sl_call *call) {
    const resize_params *params = call->params;
    chosen list = {0};
    SL_TRY(choose_axes(call, &list));
    if (is_given(call, SCALES) == is_given(call, SIZES)) {
        return sl_fail(SL_CODE_ARGUMENT, "exactly one of \"scales\" and \"sizes\" must be given");
    }
    if (is_given(call, SCALES)) {
        double scales[SL_MAX_RANK] = {0};
        SL_TRY(known_reals(call, SCALES, "scales", list.count, scales));
        SL_TRY(apply_scales(&list, scales));
    } else {
        SL_TRY(apply_sizes(call, &list));
    }
    if (params->sampling.mapping == SL_MAP_CROP) {
        SL_TRY(apply_crop(call, &list));
    }
    describe_output(call);
    return SL_OK;
}

#define RESAMPLES                                                                                 \
    .params_size = sizeof(resize_params), .state_size = sizeof(sl_resample),                      \
    .layout = sl_resample_layout, .arrange = sl_resample_arrange, .prepare = sl_resample_prepare, \
    .footprint = sl_resample_footprint, .run = sl_resample_run, .gradient = sl_resample_gradient

#define EARLY(operator_name, opset, inputs)                                                        \
    {                                                                                              \
        .name = (operator_name), .since = (opset), .min_inputs = (inputs), .max_inputs = (inputs), \
        .shape_inputs = (inputs) > 1 ? 1 << 1 : 0, .parse = early_parse, .infer = early_infer,     \
        RESAMPLES                                                                                  \
    }

static const sl_op rows[] = {
    EARLY("Upsample", 7, 1),
    EARLY("Upsample", 9, 2),
    EARLY("Resize", 10, 2),
    {.name = "Resize",
     .since = 11,
     .min_inputs = 1,
     .max_inputs = 4,
     .shape_inputs = 1 << ROI | 1 << SCALES | 1 << SIZES,
     .parse = resize_parse,
     .infer = resize_infer,
     RESAMPLES},
};

SL_OP_FAMILY(resize, rows);
