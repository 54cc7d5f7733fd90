/* Convolutions and pools in float32: see kernels/windows.cl. */
#include <string.h>

#include "shared/map.h"
#include "shared/products.h"

enum {
    /* With fewer filters in a group, unfolding its input costs more than a product saves. */
    LEAST_FILTERS = 8,
    /* Elements unfolded at a time. Enough to fill a GPU, and little beside a model's tensors. */
    USUAL_UNFOLDED = 1 << 20,
    MOST_PASSES = 64 /* over one image, which bounds the script */
};

static int64_t item_of(const author *self, const char *name, int index, int64_t absent) {
    size_t count = 0;
    const int64_t *items = self->device->host->operation_ints(self->operation, name, &count);
    return (size_t)index < count ? items[index] : absent;
}

/* Sluice has checked the attributes, and the output's length says what automatic padding comes to.
 */
static slide measure_axis(author *self, int spatial, int64_t taps) {
    view x = input(self, 0);
    int64_t length = x.dims[2 + spatial];
    int64_t results = output(self).dims[2 + spatial];
    int64_t stride = item_of(self, "strides", spatial, 1);
    int64_t dilation = item_of(self, "dilations", spatial, 1);
    int64_t before = item_of(self, "pads", spatial, 0);
    int64_t after = item_of(self, "pads", x.rank - 2 + spatial, 0);
    int64_t reach = (results - 1) * stride + (taps - 1) * dilation + 1;
    const char *mode = self->device->host->operation_string(self->operation, "auto_pad");
    if (mode && strncmp(mode, "SAME", 4) == 0) {
        int64_t total = reach > length ? reach - length : 0;
        before = (total + (strcmp(mode, "SAME_LOWER") == 0)) / 2;
        after = total - before;
    }
    require(self, reach + stride + dilation + before + length + after <= MOST_ELEMENTS);
    return (slide){(int)length,   (int)results, (int)taps, (int)stride,
                   (int)dilation, (int)before,  (int)after};
}

/* A window has the shape of `weights`, or if they are left out the one in "kernel_shape". */
static window_arguments measure(author *self, const view *weights) {
    view y = output(self);
    window_arguments windows = {.count = (int)count_of(&y)};
    double all_taps = 1;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        int spatial = axis - (SPATIAL_AXES - (y.rank - 2));
        if (spatial < 0) {
            windows.axes[axis] = (slide){1, 1, 1, 1, 1, 0, 0};
        } else {
            int64_t taps = weights->dtype ? weights->dims[2 + spatial]
                                          : item_of(self, "kernel_shape", spatial, 1);
            windows.axes[axis] = measure_axis(self, spatial, taps);
            all_taps *= (double)taps;
        }
    }
    require(self, all_taps <= MOST_ELEMENTS);
    return windows;
}

static void write_pool(author *self, const rule *own) {
    if (!require_floats(self)) {
        return;
    }
    window_arguments windows = measure(self, &(view){0});
    windows.kind = int_attribute(self, "count_include_pad", 0) ? POOL_MEAN_WITH_PADDING : own->kind;
    view tensors[] = {output(self), dense(self, input(self, 0))};
    add_kernel(self, windows_source, "#define POOL\n", tensors, 2, &windows, sizeof windows,
               groups_for(windows.count));
}

typedef struct layer {
    window_arguments windows;
    view y, x, w; /* row-major */
    int positions;
    int depth; /* the elements of one filter */
} layer;

static bool is_pointwise(const window_arguments *windows) {
    bool is = true;
    for (const slide *axis = windows->axes; axis < windows->axes + SPATIAL_AXES; axis++) {
        is = is && axis->taps == 1 && axis->stride == 1 && axis->before == 0 && axis->after == 0;
    }
    return is;
}

/* Each group's filters times its rows of a matrix with `count` positions of one image. */
static product product_for(const layer *self, int count) {
    int filters = self->windows.filters / self->windows.groups;
    return (product){.batch = self->windows.groups,
                     .m = filters,
                     .n = count,
                     .k = self->depth,
                     .y = {false, self->positions, filters * self->positions},
                     .a = {false, self->depth, filters * self->depth},
                     .b = {false, count, self->depth * count},
                     .alpha = 1,
                     .beta = self->windows.has_bias ? 1 : 0};
}

static void unfold_and_multiply(author *self, layer *job) {
    int rows = job->depth * job->windows.groups;
    int64_t passes = ((int64_t)rows * job->positions + USUAL_UNFOLDED - 1) / USUAL_UNFOLDED;
    passes = passes < MOST_PASSES ? passes : MOST_PASSES;
    int most = (int)((job->positions + passes - 1) / passes);
    view unfolded = scratch(self, (view){.dtype = SL_FLOAT32, .rank = 2, .dims = {rows, most}});
    for (int64_t first = 0; !self->preparation->declined && first < job->positions; first += most) {
        window_arguments pass = job->windows;
        pass.first = (int)first;
        pass.positions = job->positions - first < most ? (int)(job->positions - first) : most;
        pass.count = rows * pass.positions;
        add_kernel(self, windows_source, "#define UNFOLD\n", (view[]){unfolded, job->x}, 2, &pass,
                   sizeof pass, groups_for(pass.count));
        product shape = product_for(job, pass.positions);
        add_product(self, &shape, (view[]){shifted(job->y, first), job->w, unfolded});
    }
}

static void convolve_by_products(author *self, layer *job) {
    bool needs_no_unfolding = is_pointwise(&job->windows);
    product whole = product_for(job, needs_no_unfolding ? job->positions : 0);
    if (needs_no_unfolding && whole.batch == 1) {
        whole.batch = job->y.dims[0];
        whole.a.batch_stride = 0;
    } else {
        self->script->repetitions = job->y.dims[0];
        job->y.at.advance = job->y.strides[0] * (int64_t)sizeof(float);
        job->x.at.advance = job->x.strides[0] * (int64_t)sizeof(float);
    }
    if (needs_no_unfolding) {
        add_product(self, &whole, (view[]){job->y, job->w, job->x});
    } else {
        unfold_and_multiply(self, job);
    }
}

static bool is_padded_evenly(slide axis) {
    int64_t spare =
        axis.input + 2 * (int64_t)axis.before - (axis.taps - 1) * (int64_t)axis.dilation - 1;
    return axis.input > 0 && spare >= 0 && spare / axis.stride + 1 == axis.output;
}

static bool suits_library(const author *self, const layer *job) {
    const slide *axes = job->windows.axes;
    return self->device->convolve && job->y.rank < 2 + SPATIAL_AXES &&
           !is_pointwise(&job->windows) && is_padded_evenly(axes[1]) && is_padded_evenly(axes[2]);
}

/* The library gets as much to work in as unfolding would take. */
static void convolve_by_library(author *self, const layer *job) {
    int64_t unfolded = (int64_t)job->depth * job->windows.groups * job->positions;
    int elements = unfolded < USUAL_UNFOLDED ? (int)unfolded : USUAL_UNFOLDED;
    view workspace = scratch(self, (view){.dtype = SL_FLOAT32, .rank = 1, .dims = {elements}});
    convolution shape = {.images = job->y.dims[0],
                         .channels = job->windows.channels,
                         .filters = job->windows.filters,
                         .groups = job->windows.groups,
                         .tall = job->windows.axes[1],
                         .wide = job->windows.axes[2],
                         .accumulates = job->windows.has_bias,
                         .workspace_bytes = elements * (int)sizeof(float)};
    add_convolution(self, &shape, (view[]){job->y, job->x, job->w, workspace});
}

static void write_convolution(author *self, const rule *own) {
    (void)own;
    if (!require_floats(self)) {
        return;
    }
    layer job = {.y = output(self), .x = dense(self, input(self, 0))};
    job.w = dense(self, input(self, 1));
    view bias = dense(self, input(self, 2));
    job.windows = measure(self, &job.w);
    job.windows.channels = job.x.dims[1];
    job.windows.filters = job.y.dims[1];
    job.windows.groups = (int)int_attribute(self, "group", 1);
    job.windows.has_bias = bias.dtype != SL_DTYPE_NONE;
    job.positions = (int)span(&job.y, 2, job.y.rank);
    job.depth = (int)span(&job.w, 1, job.w.rank);

    if ((double)job.windows.count * job.depth < LEAST_FOR_LIBRARY ||
        job.windows.filters / job.windows.groups < LEAST_FILTERS) {
        add_kernel(self, windows_source, "#define CONVOLVE\n", (view[]){job.y, job.x, job.w, bias},
                   4, &job.windows, sizeof job.windows, groups_for(job.windows.count));
        return;
    }
    if (bias.dtype) {
        while (bias.rank < job.y.rank - 1) {
            bias.dims[bias.rank++] = 1;
        }
        add_copy(self, job.y, bias);
    }
    if (suits_library(self, &job)) {
        convolve_by_library(self, &job);
    } else {
        convolve_by_products(self, &job);
    }
}

const rule window_rules[] = {
    {"Conv", 1, write_convolution, 0, NULL},
    {"MaxPool", 1, write_pool, POOL_GREATEST, NULL},
    {"AveragePool", 1, write_pool, POOL_MEAN, NULL},
    {0},
};
