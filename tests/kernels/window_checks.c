/* Checks of convolution by windows, and of pooling. */
#include "kernels/harness.h"

typedef enum window_kind {
    DEPTHWISE,
    MAX_POOL,
    AVERAGE_POOL
} window_kind;

typedef struct window_shape {
    int64_t height, width; /* of the kernel */
    int64_t step, dilation;
} window_shape;

static const window_shape shapes[] = {{3, 3, 1, 1}, {3, 3, 2, 1}, {2, 3, 2, 2},
                                      {3, 2, 1, 1}, {1, 5, 1, 2}, {1, 1, 1, 1},
                                      {0, 0, 1, 1}, {2, 5, 1, 1}, {1, 7, 1, 1}};

static void run_window(const sl_kernels *kernels, window_kind kind, const sl_window *window) {
    switch (kind) {
    case DEPTHWISE: kernels->depthwise(window); break;
    case MAX_POOL: kernels->max_pool(window); break;
    case AVERAGE_POOL: kernels->average_pool(window); break;
    }
}

static void add_weights(sl_window *window, int64_t width) {
    int64_t *rows = blank_offsets(window->tap_count);
    for (int64_t tap = 0; tap < window->tap_count; tap++) {
        rows[tap] = window->tap_count - tap;
    }
    window->tap_rows = rows;
    window->panel_stride = (window->tap_count + 1) * width;
    window->panels = random_floats(sl_divide_up(window->channels, width) * window->panel_stride);
    window->finish =
        random_finish(random_below(8), window->pixels, window->channels, window->channels + 1);
}

/* Its input has a NaN and an infinity somewhere. */
static sl_window random_window(const sl_kernels *kernels, window_kind kind, window_shape shape,
                               int64_t pixels, int64_t channels) {
    begin_case("%d pixels of %d channels, kernel %d by %d, step %d", (int)pixels, (int)channels,
               (int)shape.height, (int)shape.width, (int)shape.step);
    int64_t pitch = channels + random_below(2);
    int64_t across = (pixels - 1) * shape.step + (shape.width - 1) * shape.dilation + 1;
    sl_window window = {.pixels = pixels,
                        .channels = channels,
                        .tap_count = shape.height * shape.width,
                        .x_stride = shape.step * pitch,
                        .y_stride = channels + random_below(3),
                        .divisor = 7};
    int64_t *offsets = blank_offsets(window.tap_count);
    for (int64_t tap = 0; tap < window.tap_count; tap++) {
        offsets[tap] = (tap / shape.width * across + tap % shape.width * shape.dilation) * pitch;
    }
    window.tap_offsets = offsets;
    int64_t span = matrix_span(shape.height * across, channels, pitch);
    float *x = random_floats(span);
    if (span > 50) {
        x[random_below(span)] = NAN;
        x[random_below(span)] = INFINITY;
    }
    window.x = x;
    window.y = blank_floats(matrix_span(pixels, channels, window.y_stride));
    if (kind == DEPTHWISE) {
        add_weights(&window, kernels->panel_width);
    }
    return window;
}

static double reference(window_kind kind, const sl_window *window, int64_t width, int64_t pixel,
                        int64_t channel) {
    double result = kind == MAX_POOL ? -INFINITY : 0;
    for (int64_t tap = 0; tap < window->tap_count; tap++) {
        double x = window->x[pixel * window->x_stride + window->tap_offsets[tap] + channel];
        if (kind == DEPTHWISE) {
            const float *panel = window->panels + channel / width * window->panel_stride;
            result += x * panel[window->tap_rows[tap] * width + channel % width];
        } else if (kind == AVERAGE_POOL) {
            result += x / window->divisor;
        } else if (x > result || isnan(x)) {
            result = x;
        }
    }
    return kind == DEPTHWISE ? apply_finish(&window->finish, result, pixel, channel) : result;
}

static void run_and_compare(const sl_kernels *kernels, window_kind kind, sl_window window) {
    run_window(kernels, kind, &window);
    for (int64_t i = 0; i < matrix_span(window.pixels, window.channels, window.y_stride); i++) {
        int64_t channel = i % window.y_stride;
        double expected = channel < window.channels ? reference(kind, &window, kernels->panel_width,
                                                                i / window.y_stride, channel)
                                                    : UNTOUCHED;
        expect_near(window.y[i], expected, kind == MAX_POOL ? 0 : 16 * FLT_EPSILON, i);
    }
}

static void check_sizes(const sl_kernels *kernels, window_kind kind) {
    static const int64_t channels[] = {1, 2, 3, 7, 8, 21, 32, 64, 110, 165};
    static const int64_t pixels[] = {1, 2, 3, 4, 6, 7, 11, 15};
    for (size_t s = 0; s < SL_COUNT_OF(shapes); s++) {
        for (size_t c = 0; c < SL_COUNT_OF(channels); c++) {
            for (size_t p = 0; p < SL_COUNT_OF(pixels); p++) {
                run_and_compare(kernels, kind,
                                random_window(kernels, kind, shapes[s], pixels[p], channels[c]));
            }
        }
    }
}

static void depthwise_is_right_for_awkward_sizes(const sl_kernels *kernels) {
    check_sizes(kernels, DEPTHWISE);
}

static void max_pool_is_right_for_awkward_sizes(const sl_kernels *kernels) {
    check_sizes(kernels, MAX_POOL);
}

static void average_pool_is_right_for_awkward_sizes(const sl_kernels *kernels) {
    check_sizes(kernels, AVERAGE_POOL);
}

static void depthwise_residual_may_be_the_result(const sl_kernels *kernels) {
    sl_window window = random_window(kernels, DEPTHWISE, shapes[0], 11, 75);
    int64_t span = matrix_span(window.pixels, window.channels, window.y_stride);
    float *in_place = random_floats(span);
    window.y = copy_floats(in_place, span);
    window.finish = (sl_finish){.residual = in_place, .residual_stride = window.y_stride};
    kernels->depthwise(&window);
    const float *expected = window.y;
    window.y = in_place;
    kernels->depthwise(&window);
    expect_same_bits(in_place, expected, span);
}

static void run_part(const sl_kernels *kernels, window_kind kind, sl_window window, int64_t pixel,
                     int64_t pixels, int64_t channel, int64_t channels) {
    window.pixels = pixels;
    window.channels = channels;
    window.x += pixel * window.x_stride + channel;
    window.y += pixel * window.y_stride + channel;
    if (kind == DEPTHWISE) {
        window.panels += channel / kernels->panel_width * window.panel_stride;
        window.finish = move_finish(window.finish, pixel, channel);
    }
    run_window(kernels, kind, &window);
}

static void windows_give_the_same_bits_however_they_are_split(const sl_kernels *kernels) {
    int64_t width = kernels->panel_width;
    int64_t channels = 3 * width + 5;
    for (window_kind kind = DEPTHWISE; kind <= AVERAGE_POOL; kind++) {
        for (int64_t cut = 1; cut < 13; cut++) {
            sl_window window = random_window(kernels, kind, shapes[cut % 3], 13, channels);
            int64_t span = matrix_span(13, channels, window.y_stride);
            run_window(kernels, kind, &window);
            const float *whole = window.y;
            window.y = blank_floats(span);
            int64_t channel = kind == DEPTHWISE ? width : 1 + random_below(channels - 1);
            run_part(kernels, kind, window, 0, cut, 0, channels);
            run_part(kernels, kind, window, cut, 13 - cut, 0, channel);
            run_part(kernels, kind, window, cut, 13 - cut, channel, channels - channel);
            expect_same_bits(window.y, whole, span);
        }
    }
}

/* Three taps in a row, whose kernel elements are 2, 1 and 0. */
static sl_window random_groups(int64_t width, int64_t inputs, int64_t outputs, int64_t first) {
    static const int64_t rows[] = {2, 1, 0};
    sl_window window = {.pixels = 1 + random_below(9),
                        .channels = 1 + random_below(2 * width + 9),
                        .tap_count = 3,
                        .tap_rows = rows,
                        .panel_stride = 3 * inputs * width,
                        .group_inputs = inputs,
                        .group_outputs = outputs,
                        .first_in_group = first};
    begin_case("%d pixels of %d channels, %d inputs to %d", (int)window.pixels,
               (int)window.channels, (int)inputs, (int)outputs);
    window.x_stride = sl_divide_up(first + window.channels, outputs) * inputs;
    window.y_stride = window.channels;
    int64_t *offsets = blank_offsets(3);
    for (int64_t tap = 0; tap < 3; tap++) {
        offsets[tap] = tap * window.x_stride;
    }
    window.tap_offsets = offsets;
    window.x = random_floats((window.pixels + 2) * window.x_stride);
    window.y = blank_floats(window.pixels * window.channels);
    window.panels = random_floats(sl_divide_up(window.channels, width) * window.panel_stride);
    window.finish = random_finish(random_below(8), window.pixels, window.channels, window.channels);
    return window;
}

static double group_reference(const sl_window *window, int64_t width, int64_t pixel,
                              int64_t channel) {
    int64_t inputs = window->group_inputs;
    int64_t group = (window->first_in_group + channel) / window->group_outputs;
    const float *panel = window->panels + channel / width * window->panel_stride;
    double sum = 0;
    for (int64_t k = 0; k < 3 * inputs; k++) {
        double x = window->x[(pixel + k / inputs) * window->x_stride + group * inputs + k % inputs];
        sum += x * panel[((2 - k / inputs) * inputs + k % inputs) * width + channel % width];
    }
    return apply_finish(&window->finish, sum, pixel, channel);
}

static void small_groups_take_only_their_own_inputs(const sl_kernels *kernels) {
    int64_t width = kernels->panel_width;
    for (int64_t outputs = 1; outputs < kernels->lanes; outputs++) {
        bool divides = kernels->lanes % outputs == 0;
        int64_t groups = divides ? kernels->lanes / outputs : (kernels->lanes - 2) / outputs + 2;
        for (int64_t i = 0; i < 24; i++) {
            sl_window window = random_groups(width, 1 + i % (kernels->lanes / groups), outputs,
                                             divides ? 0 : random_below(outputs));
            kernels->small_groups(&window);
            for (int64_t at = 0; at < window.pixels * window.channels; at++) {
                double expected =
                    group_reference(&window, width, at / window.channels, at % window.channels);
                expect_near(window.y[at], expected, 32 * FLT_EPSILON, at);
            }
        }
    }
}

const kernel_check window_checks[] = {
    KERNEL_CHECK(depthwise_is_right_for_awkward_sizes),
    KERNEL_CHECK(max_pool_is_right_for_awkward_sizes),
    KERNEL_CHECK(average_pool_is_right_for_awkward_sizes),
    KERNEL_CHECK(depthwise_residual_may_be_the_result),
    KERNEL_CHECK(windows_give_the_same_bits_however_they_are_split),
    KERNEL_CHECK(small_groups_take_only_their_own_inputs),
    {0},
};
