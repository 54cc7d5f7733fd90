/* Maps a Resize's results to positions in its input, and weighs the inputs around them. */
#include "ops/vision/sampling.h"

#include <math.h>

/* Below this a float32 still tells halves apart. */
#define FLOAT_HALVES 4194304.0

/* A scale such as 0.6 is stored a little off. Rounding the quotient as float32 arithmetic would
 * takes 3 / 0.6 back to 5, which decides the nearest input. */
static double unscale(const sl_sampling *sampling, const sl_sampled_axis *axis, double result) {
    double position = result * axis->denominator / axis->numerator;
    bool rounds = sampling->filter == SL_FILTER_NEAREST && axis->denominator == 1;
    return rounds && position < FLOAT_HALVES ? (float)position : position;
}

/* Monotonic in `result`, so the ends of a range of results bound the inputs of them all. */
static double position_of(const sl_sampling *sampling, const sl_sampled_axis *axis,
                          int64_t result) {
    double x = (double)result;
    double last = (double)(axis->input - 1);
    double gaps = (double)(axis->output - 1);
    double crop = axis->crop_end - axis->crop_start;
    switch (sampling->mapping) {
    case SL_MAP_HALF_PIXEL_SYMMETRIC:
        return (last / 2) + (x - gaps / 2) * axis->denominator / axis->numerator;
    case SL_MAP_PYTORCH_HALF_PIXEL: return gaps > 0 ? unscale(sampling, axis, x + 0.5) - 0.5 : 0;
    case SL_MAP_ALIGN_CORNERS: return gaps > 0 ? x * last / gaps : 0;
    case SL_MAP_ASYMMETRIC: return unscale(sampling, axis, x);
    case SL_MAP_TF_HALF_PIXEL: return unscale(sampling, axis, x + 0.5);
    case SL_MAP_CROP:
        return axis->crop_start * last + (gaps > 0 ? x * crop * last / gaps : crop * last / 2);
    default: return unscale(sampling, axis, x + 0.5) - 0.5;
    }
}

static double round_position(const sl_sampling *sampling, const sl_sampled_axis *axis,
                             double position) {
    switch (sampling->rounding) {
    case SL_ROUND_HALF_DOWN: return ceil(position - 0.5);
    case SL_ROUND_HALF_UP: return floor(position + 0.5);
    case SL_ROUND_DOWN: return floor(position);
    case SL_ROUND_UP: return ceil(position);
    default: return axis->numerator < axis->denominator ? ceil(position) : floor(position);
    }
}

/* Against aliasing, the filter is widened by as much as the axis shrinks. */
static double widening_of(const sl_sampling *sampling, const sl_sampled_axis *axis) {
    bool widens = sampling->antialias && axis->numerator < axis->denominator;
    return widens ? axis->denominator / axis->numerator : 1;
}

static double radius_of(const sl_sampling *sampling, const sl_sampled_axis *axis) {
    return (sampling->filter == SL_FILTER_CUBIC ? 2 : 1) * widening_of(sampling, axis);
}

/* The places under the filter, which may lie beyond the input's edges. */
static sl_range taps_at(const sl_sampling *sampling, const sl_sampled_axis *axis, double position) {
    if (sampling->filter == SL_FILTER_NEAREST) {
        return (sl_range){(int64_t)round_position(sampling, axis, position), 1};
    }
    double below = floor(position);
    double radius = radius_of(sampling, axis);
    if (widening_of(sampling, axis) == 1) { /* adding the radius might round to one tap more */
        return (sl_range){(int64_t)(below - radius) + 1, (int64_t)(2 * radius)};
    }
    int64_t first = (int64_t)floor(position - radius) + 1;
    return (sl_range){first, (int64_t)floor(position + radius) + 1 - first};
}

static sl_range clamp_taps(const sl_sampled_axis *axis, sl_range taps) {
    int64_t first = sl_clamp(taps.first, 0, axis->input - 1);
    return (sl_range){first, sl_clamp(taps.first + taps.count - 1, 0, axis->input - 1) + 1 - first};
}

static sl_range inputs_of(const sl_sampling *sampling, const sl_sampled_axis *axis,
                          int64_t result) {
    double position = position_of(sampling, axis, result);
    if (sampling->mapping == SL_MAP_CROP) {
        position = fmin(fmax(position, 0), (double)(axis->input - 1));
    }
    return clamp_taps(axis, taps_at(sampling, axis, position));
}

sl_range sl_sampling_inputs(const sl_sampling *sampling, const sl_sampled_axis *axis,
                            sl_range results) {
    if (!axis->resized) {
        return results;
    }
    sl_range a = inputs_of(sampling, axis, results.first);
    sl_range b = inputs_of(sampling, axis, results.first + results.count - 1);
    int64_t first = sl_min(a.first, b.first); /* a crop may run backwards */
    return (sl_range){first, sl_max(a.first + a.count, b.first + b.count) - first};
}

int64_t sl_sampling_most_inputs(const sl_sampling *sampling, const sl_sampled_axis *axis,
                                int64_t results) {
    if (!axis->resized) {
        return results;
    }
    double filter = 2 * radius_of(sampling, axis);
    if (results == 1 && widening_of(sampling, axis) == 1) {
        return (int64_t)filter;
    }
    double length = position_of(sampling, axis, axis->output - 1) - position_of(sampling, axis, 0);
    double step = fabs(length) / (double)sl_max(axis->output - 1, 1);
    double slack = 3; /* for both ends, and for rounding */
    return (int64_t)fmin(step * (double)(results - 1) + filter + slack, (double)axis->input);
}

static double weight_at(const sl_sampling *sampling, double distance) {
    double a = sampling->cubic_coefficient;
    if (sampling->filter == SL_FILTER_LINEAR) {
        return distance < 1 ? 1 - distance : 0;
    }
    if (distance <= 1) {
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    }
    return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

/* A tap beyond an edge is left out, or adds its weight to the input at that edge. */
static void weigh(const sl_sampling *sampling, const sl_sampled_axis *axis, double position,
                  sl_range taps, float *weights) {
    sl_range inputs = clamp_taps(axis, taps);
    double narrowing = 1 / widening_of(sampling, axis);
    double sum = 0;
    double gathered = 0;
    int64_t previous = -1;
    for (int64_t tap = taps.first; tap < taps.first + taps.count; tap++) {
        int64_t input = sl_clamp(tap, 0, axis->input - 1);
        bool counts = input == tap || !sampling->exclude_outside;
        double weight = counts ? weight_at(sampling, fabs((double)tap - position) * narrowing) : 0;
        gathered = input == previous ? gathered + weight : weight;
        weights[input - inputs.first] = (float)gathered;
        previous = input;
        sum += weight;
    }
    for (int64_t i = 0; sum != 0 && sum != 1 && i < inputs.count; i++) {
        weights[i] = (float)(weights[i] / sum);
    }
}

sl_range sl_sampling_window(const sl_sampling *sampling, const sl_sampled_axis *axis,
                            int64_t result, float *weights) {
    if (!axis->resized) {
        weights[0] = 1;
        return (sl_range){result, 1};
    }
    double position = position_of(sampling, axis, result);
    if (sampling->mapping == SL_MAP_CROP &&
        (position < 0 || position > (double)(axis->input - 1))) {
        return (sl_range){0, 0};
    }
    sl_range taps = taps_at(sampling, axis, position);
    if (sampling->filter != SL_FILTER_NEAREST) {
        weigh(sampling, axis, position, taps, weights);
    }
    return clamp_taps(axis, taps);
}
