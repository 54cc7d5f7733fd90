/* Checks of products, Winograd's transforms, pack and transpose. */
#include "kernels/harness.h"
#include "kernels/winograd.h"

static int64_t *random_offsets(int64_t count, int64_t limit) {
    int64_t *offsets = blank_offsets(count);
    for (int64_t i = 0; i < count; i++) {
        offsets[i] = i == 0 ? limit - 1 : random_below(limit);
    }
    return offsets;
}

/* With more than one tap, rows and taps lie at random offsets. */
static sl_gemm random_gemm(const sl_kernels *kernels, int64_t rows, int64_t columns, int64_t taps,
                           int64_t depth, int64_t finish) {
    begin_case("gemm of %d rows, %d columns, %d taps of %d, finish %d", (int)rows, (int)columns,
               (int)taps, (int)depth, (int)finish);
    sl_gemm gemm = {.rows = rows,
                    .columns = columns,
                    .tap_count = taps,
                    .tap_depth = depth,
                    .a_stride = depth + random_below(3),
                    .c_stride = columns + random_below(3)};
    if (taps == 1) {
        gemm.a = random_floats(matrix_span(rows, depth, gemm.a_stride));
    } else {
        gemm.row_offsets = random_offsets(rows, 101);
        gemm.tap_offsets = random_offsets(taps, 51);
        gemm.a = random_floats(150 + depth);
    }
    int64_t width = kernels->panel_width;
    gemm.panels = random_floats(sl_divide_up(columns, width) * width * taps * depth);
    gemm.c = blank_floats(matrix_span(rows, columns, gemm.c_stride));
    gemm.finish = random_finish(finish, rows, columns, columns + random_below(3));
    return gemm;
}

static void expect_element(const sl_gemm *gemm, int64_t width, int64_t row, int64_t column) {
    int64_t depth = gemm->tap_count * gemm->tap_depth;
    int64_t start = gemm->row_offsets ? gemm->row_offsets[row] : row * gemm->a_stride;
    int64_t top = column / width * width * depth + column % width;
    double sum = 0;
    double rounded = 2; /* the sizes of everything that the kernel rounds */
    for (int64_t k = 0; k < depth; k++) {
        int64_t tap = gemm->tap_offsets ? gemm->tap_offsets[k / gemm->tap_depth] : 0;
        double term =
            (double)gemm->a[start + tap + k % gemm->tap_depth] * gemm->panels[top + k * width];
        sum += term;
        rounded += fabs(sum) + fabs(term);
    }
    int64_t index = row * gemm->c_stride + column;
    expect_near(gemm->c[index], apply_finish(&gemm->finish, sum, row, column),
                2 * FLT_EPSILON * rounded, index);
}

static void compare(const sl_kernels *kernels, sl_gemm gemm) {
    for (int64_t i = 0; i < matrix_span(gemm.rows, gemm.columns, gemm.c_stride); i++) {
        if (i % gemm.c_stride < gemm.columns) {
            expect_element(&gemm, kernels->panel_width, i / gemm.c_stride, i % gemm.c_stride);
        } else {
            expect_near(gemm.c[i], UNTOUCHED, 0, i);
        }
    }
}

static void run_and_compare(const sl_kernels *kernels, sl_gemm gemm) {
    kernels->gemm(&gemm);
    compare(kernels, gemm);
}

static void slim_gemm_is_right_and_gives_a_row_alone_the_same_bits(const sl_kernels *kernels) {
    for (int64_t i = 0; i < 300; i++) {
        int64_t columns = 1 + i % 7;
        sl_gemm gemm = random_gemm(kernels, 1 + random_below(9), columns, 1 + i % 3,
                                   1 + random_below(40), random_below(8));
        int64_t depth = gemm.tap_count * gemm.tap_depth;
        float *transposed = blank_floats(columns * depth);
        for (int64_t k = 0; k < columns * depth; k++) {
            transposed[k] = gemm.panels[k % depth * kernels->panel_width + k / depth];
        }
        sl_gemm slim = gemm;
        slim.panels = transposed;
        kernels->slim_gemm(&slim);
        compare(kernels, gemm);
        slim.rows = 1;
        slim.c = blank_floats(columns);
        kernels->slim_gemm(&slim);
        expect_same_bits(slim.c, gemm.c, columns);
    }
}

static void gemm_is_right_for_every_tile_shape(const sl_kernels *kernels) {
    for (int64_t rows = 0; rows <= 17; rows++) {
        for (int64_t columns = 0; columns <= kernels->panel_width + 2; columns++) {
            run_and_compare(kernels, random_gemm(kernels, rows, columns, 1, 5 + random_below(5),
                                                 random_below(8)));
        }
    }
}

static void gemm_is_right_for_any_taps_and_depth(const sl_kernels *kernels) {
    static const int64_t depths[] = {0, 1, 2, 3, 4, 8, 9, 21, 67};
    for (int64_t taps = 0; taps <= 3; taps++) {
        for (size_t i = 0; i < SL_COUNT_OF(depths); i++) {
            int64_t columns = 2 * kernels->panel_width + 3;
            run_and_compare(kernels,
                            random_gemm(kernels, 7, columns, taps, depths[i], random_below(8)));
        }
    }
}

static void gemm_is_right_for_tall_and_deep_matrices(const sl_kernels *kernels) {
    for (int64_t rows = 239; rows < 500; rows += 61) {
        run_and_compare(kernels,
                        random_gemm(kernels, rows, kernels->panel_width + 1, 1 + rows % 2, 5, 7));
    }
    run_and_compare(kernels, random_gemm(kernels, 7, kernels->panel_width + 1, 1, 1501, 3));
}

static void gemm_clamp_keeps_nan(const sl_kernels *kernels) {
    sl_gemm gemm = random_gemm(kernels, 3, 21, 1, 5, 4);
    float *bias = random_floats(21);
    bias[0] = bias[20] = NAN;
    bias[1] = INFINITY;
    bias[19] = -INFINITY;
    gemm.finish.bias = bias;
    run_and_compare(kernels, gemm);
}

static void gemm_residual_may_be_the_result(const sl_kernels *kernels) {
    sl_gemm gemm = random_gemm(kernels, 13, 2 * kernels->panel_width - 3, 2, 300, 1);
    int64_t span = matrix_span(gemm.rows, gemm.columns, gemm.c_stride);
    float *in_place = random_floats(span);
    gemm.c = copy_floats(in_place, span);
    gemm.finish.residual = in_place;
    gemm.finish.residual_stride = gemm.c_stride;
    kernels->gemm(&gemm);
    const float *expected = gemm.c;
    gemm.c = in_place;
    kernels->gemm(&gemm);
    expect_same_bits(in_place, expected, span);
}

static void run_part(const sl_kernels *kernels, sl_gemm gemm, int64_t row, int64_t rows,
                     int64_t column, int64_t columns) {
    gemm.rows = rows;
    gemm.columns = columns;
    gemm.row_offsets += row;
    gemm.panels += column * gemm.tap_count * gemm.tap_depth;
    gemm.c += row * gemm.c_stride + column;
    gemm.finish = move_finish(gemm.finish, row, column);
    kernels->gemm(&gemm);
}

static void gemm_gives_the_same_bits_however_it_is_split(const sl_kernels *kernels) {
    int64_t width = kernels->panel_width;
    for (int64_t cut = 1; cut < 14; cut++) {
        sl_gemm gemm = random_gemm(kernels, 14, 2 * width, 3, 7, cut % 8);
        int64_t span = matrix_span(gemm.rows, gemm.columns, gemm.c_stride);
        kernels->gemm(&gemm);
        const float *whole = gemm.c;
        gemm.c = blank_floats(span);
        run_part(kernels, gemm, 0, cut, 0, 2 * width);
        run_part(kernels, gemm, cut, 14 - cut, 0, width);
        run_part(kernels, gemm, cut, 14 - cut, width, width);
        run_part(kernels, gemm, 0, 14, 0, 1 + random_below(width - 1));
        expect_same_bits(gemm.c, whole, span);
    }
}

/* One panel, so that its later rows are a panel too. */
static void gemm_gives_the_same_bits_from_partial_sums(const sl_kernels *kernels) {
    int64_t width = kernels->panel_width;
    for (int64_t columns = 1; columns <= width; columns++) {
        sl_gemm gemm = random_gemm(kernels, 1 + random_below(20), columns, 1, 23, columns % 8);
        int64_t span = matrix_span(gemm.rows, gemm.columns, gemm.c_stride);
        kernels->gemm(&gemm);
        const float *whole = gemm.c;
        gemm.c = blank_floats(span);
        sl_gemm early = gemm;
        early.tap_depth = 1 + random_below(22);
        early.finish = (sl_finish){0};
        if (columns % 3 == 0) {
            early.c_stride = columns + 5;
            early.c = blank_floats(matrix_span(gemm.rows, columns, early.c_stride));
        }
        kernels->gemm(&early);
        gemm.partial = early.c;
        gemm.partial_stride = early.c_stride;
        gemm.a += early.tap_depth;
        gemm.panels += early.tap_depth * width;
        gemm.tap_depth -= early.tap_depth;
        kernels->gemm(&gemm);
        expect_same_bits(gemm.c, whole, span);
    }
}

/* A single row is never taken in slices. The last case is too wide for the spare at once. */
static void gemm_gives_the_same_bits_in_slices(const sl_kernels *kernels) {
    static const int64_t cases[][4] = {{7, 70, 2, 777}, {9, 5, 7, 130}, {230, 131, 2, 385}};
    for (size_t i = 0; i < SL_COUNT_OF(cases); i++) {
        const int64_t *size = cases[i];
        sl_gemm gemm = random_gemm(kernels, size[0], size[1], size[2], size[3], 5);
        int64_t span = matrix_span(gemm.rows, gemm.columns, gemm.c_stride);
        float *in_place = random_floats(span);
        gemm.finish.residual = copy_floats(in_place, span);
        gemm.finish.residual_stride = gemm.c_stride;
        const float *expected = gemm.c = copy_floats(in_place, span);
        for (int64_t row = 0; row < gemm.rows; row++) {
            run_part(kernels, gemm, row, 1, 0, gemm.columns);
        }
        gemm.finish.residual = gemm.c = in_place;
        gemm.spare = blank_floats(SL_GEMM_SPARE);
        kernels->gemm(&gemm);
        expect_same_bits(in_place, expected, span);
    }
}

static void vectors_multiply_matrices_where_they_lie(const sl_kernels *kernels) {
    for (int64_t trial = 0; trial < 160; trial++) {
        bool dots = trial % 2;
        sl_matvec product = {.count = 1 + trial / 2, .depth = random_below(40)};
        begin_case("%d results of depth %d", (int)product.count, (int)product.depth);
        int64_t rows = dots ? product.count : product.depth;
        int64_t columns = dots ? product.depth : product.count;
        product.stride = columns + random_below(3);
        product.matrix = random_floats(matrix_span(rows, columns, product.stride));
        product.x = random_floats(product.depth);
        product.y = blank_floats(product.count);
        (dots ? kernels->dot_rows : kernels->mix_rows)(&product);
        for (int64_t i = 0; i < product.count; i++) {
            double sum = 0;
            for (int64_t k = 0; k < product.depth; k++) {
                int64_t at = dots ? i * product.stride + k : k * product.stride + i;
                sum += (double)product.x[k] * product.matrix[at];
            }
            expect_near(product.y[i], sum, 32 * FLT_EPSILON, i);
        }
    }
}

enum {
    SIDE = SL_WINOGRAD_SIDE,
    POINTS = SL_WINOGRAD_POINTS,
    TAPS = SL_WINOGRAD_TAPS
};

/* Each channel has a filter of its own, so that no GEMM is needed. */
static float *multiply_points(const sl_kernels *kernels, const float *x, const float *taps,
                              int64_t channels) {
    int64_t stride = sl_max(kernels->panel_width, SL_CACHE_LINE / sizeof(float));
    sl_winograd_inputs block = {
        .channels = channels, .points = blank_floats(POINTS * stride), .point_stride = stride};
    for (int64_t i = 0; i < POINTS; i++) {
        block.pixels[i] = x + i * channels;
    }
    kernels->winograd_inputs(&block);
    float *weights = blank_floats(POINTS * stride);
    for (int row = 0; row < SIDE; row++) {
        kernels->winograd_weights(&(sl_winograd_weights){taps, kernels->panel_width, 1, row,
                                                         weights + row * stride * SIDE, stride});
    }
    kernels->binary(SL_MULTIPLY, weights, weights, 1, block.points, 1, POINTS * stride);
    return weights;
}

static void winograd_transforms_give_a_convolution(const sl_kernels *kernels) {
    int64_t width = kernels->panel_width;
    for (int64_t channels = 1; channels <= width; channels++) {
        begin_case("Winograd's transforms of %d channels", (int)channels);
        const float *x = random_floats(POINTS * channels);
        const float *taps = random_floats(width * TAPS * TAPS);
        sl_winograd_results block = {.points = multiply_points(kernels, x, taps, channels),
                                     .point_stride = sl_max(width, SL_CACHE_LINE / sizeof(float)),
                                     .channels = channels,
                                     .rows = 1 + random_below(SL_WINOGRAD_RESULTS),
                                     .columns = 1 + random_below(SL_WINOGRAD_RESULTS),
                                     .column_stride = channels};
        int64_t pixels = block.rows * block.columns;
        block.row_stride = block.columns * channels;
        block.y = blank_floats(pixels * channels);
        block.finish = random_finish(channels % 8, pixels, channels, channels);
        kernels->winograd_results(&block);
        for (int64_t i = 0; i < pixels * channels; i++) {
            int64_t pixel = i / channels;
            int64_t corner = pixel / block.columns * SIDE + pixel % block.columns;
            double sum = 0;
            for (int tap = 0; tap < TAPS * TAPS; tap++) {
                sum +=
                    (double)x[(corner + tap / TAPS * SIDE + tap % TAPS) * channels + i % channels] *
                    taps[tap * width + i % channels];
            }
            expect_near(block.y[i], apply_finish(&block.finish, sum, pixel, i % channels),
                        64 * FLT_EPSILON, i);
        }
    }
}

/* The panels have two rows more than are packed, which must be left alone. */
static void check_pack(const sl_kernels *kernels, int64_t rows, int64_t columns, int64_t row_stride,
                       int64_t column_stride) {
    begin_case("pack of %d by %d with strides %d and %d", (int)rows, (int)columns, (int)row_stride,
               (int)column_stride);
    int64_t width = kernels->panel_width;
    int64_t down = (rows - 1) * row_stride;
    int64_t across = (columns - 1) * column_stride;
    int64_t before = -sl_min(down, 0) - sl_min(across, 0);
    const float *from = random_floats(before + sl_max(down, 0) + sl_max(across, 0) + 1) + before;
    int64_t stride = (rows + 2) * width;
    int64_t span = matrix_span(sl_divide_up(columns, width), rows * width, stride);
    float *panels = blank_floats(span);
    kernels->pack(&(sl_pack){rows, columns, from, row_stride, column_stride, panels, stride,
                             .format = SL_PANELS_FLOAT32});
    for (int64_t i = 0; i < span; i++) {
        int64_t row = i % stride / width;
        int64_t column = i / stride * width + i % width;
        float expected = UNTOUCHED;
        if (row < rows) {
            expected = column < columns ? from[row * row_stride + column * column_stride] : 0;
        }
        expect_near(panels[i], expected, 0, i);
    }
}

static void pack_takes_any_strides_and_pads_with_zeros(const sl_kernels *kernels) {
    static const int64_t sizes[] = {1, 3, 4, 8, 15, 16, 23, 64, 67, 147};
    for (size_t i = 0; i < SL_COUNT_OF(sizes); i++) {
        for (size_t j = 0; j < SL_COUNT_OF(sizes); j++) {
            int64_t rows = sizes[i];
            int64_t columns = sizes[j];
            check_pack(kernels, rows, columns, columns + random_below(2), 1);
            check_pack(kernels, rows, columns, 1, rows + random_below(2));
            check_pack(kernels, rows, columns, 3, 3 * rows);
            check_pack(kernels, rows, columns, random_below(5) - 2, random_below(5) - 2);
        }
    }
}

static void check_transpose(const sl_kernels *kernels, int64_t rows, int64_t columns, int64_t gap) {
    begin_case("transpose of %d by %d with gaps of %d", (int)rows, (int)columns, (int)gap);
    int64_t from_span = matrix_span(rows, columns, columns + gap);
    float *from = blank_floats(from_span);
    for (int64_t i = 0; i < from_span; i++) {
        uint32_t signalling_nan = 0x7F800001U + (uint32_t)i; /* which arithmetic would change */
        memcpy(from + i, &signalling_nan, sizeof(float));
    }
    int64_t to_span = matrix_span(columns, rows, rows + gap);
    float *to = blank_floats(to_span);
    float *expected = blank_floats(to_span);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            memcpy(expected + column * (rows + gap) + row, from + row * (columns + gap) + column,
                   sizeof(float));
        }
    }
    kernels->transpose(to, rows + gap, from, columns + gap, rows, columns);
    expect_same_bits(to, expected, to_span);
}

static void transpose_moves_any_bits(const sl_kernels *kernels) {
    static const int64_t sizes[] = {0, 1, 2, 3, 4, 5, 8, 15, 16, 17, 38, 64, 131};
    for (size_t i = 0; i < SL_COUNT_OF(sizes); i++) {
        for (size_t j = 0; j < SL_COUNT_OF(sizes); j++) {
            check_transpose(kernels, sizes[i], sizes[j], 0);
            check_transpose(kernels, sizes[i], sizes[j], 3);
        }
    }
}

typedef union wide {
    double real;
    uint64_t integer;
} wide;

static wide *random_wides(int64_t count, bool real) {
    wide *numbers = random_bytes(count * (int64_t)sizeof(wide));
    for (int64_t i = 0; real && i < count; i++) {
        numbers[i].real = (double)(int64_t)numbers[i].integer;
    }
    return numbers;
}

static void wide_products_have_the_bits_of_a_plain_loop(const sl_kernels *kernels) {
    enum {
        ROWS = 2 * SL_WIDE_ROWS,
        COLUMNS = 2 * SL_WIDE_COLUMNS,
        STRIDE = COLUMNS + 3,
        DEPTH = 7,
        SPAN = (ROWS - 1) * STRIDE + COLUMNS
    };
    for (int real = 0; real < 2; real++) {
        begin_case("wide_gemm of %s", real ? "float64" : "integers");
        const wide *a = random_wides((int64_t)ROWS * DEPTH, real);
        const wide *b = random_wides(matrix_span(DEPTH, COLUMNS, STRIDE), real);
        wide *c = random_wides(SPAN, real);
        wide before[SPAN];
        memcpy(before, c, sizeof before);
        kernels->wide_gemm(&(sl_wide_gemm){real, ROWS, COLUMNS, DEPTH, a, b, c, STRIDE});
        for (int64_t i = 0; i < SPAN; i++) {
            wide sum = before[i];
            for (int64_t k = 0; i % STRIDE < COLUMNS && k < DEPTH; k++) {
                wide x = a[i / STRIDE * DEPTH + k];
                wide y = b[k * STRIDE + i % STRIDE];
                sum = real ? (wide){.real = sum.real + x.real * y.real}
                           : (wide){.integer = sum.integer + x.integer * y.integer};
            }
            expect_true(c[i].integer == sum.integer, "a result has the loop's bits");
        }
    }
}

const kernel_check matrix_checks[] = {
    KERNEL_CHECK(wide_products_have_the_bits_of_a_plain_loop),
    KERNEL_CHECK(gemm_is_right_for_every_tile_shape),
    KERNEL_CHECK(gemm_is_right_for_any_taps_and_depth),
    KERNEL_CHECK(gemm_is_right_for_tall_and_deep_matrices),
    KERNEL_CHECK(gemm_clamp_keeps_nan),
    KERNEL_CHECK(gemm_residual_may_be_the_result),
    KERNEL_CHECK(gemm_gives_the_same_bits_however_it_is_split),
    KERNEL_CHECK(gemm_gives_the_same_bits_from_partial_sums),
    KERNEL_CHECK(gemm_gives_the_same_bits_in_slices),
    KERNEL_CHECK(slim_gemm_is_right_and_gives_a_row_alone_the_same_bits),
    KERNEL_CHECK(winograd_transforms_give_a_convolution),
    KERNEL_CHECK(vectors_multiply_matrices_where_they_lie),
    KERNEL_CHECK(pack_takes_any_strides_and_pads_with_zeros),
    KERNEL_CHECK(transpose_moves_any_bits),
    {0},
};
