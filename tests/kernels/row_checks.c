/* Checks of sums, folds, softmax and normalisation. */
#include "kernels/harness.h"

enum {
    SHORT_COUNTS = 70
};

/* Every short length, then a few long ones. */
static int64_t next_count(int64_t count) {
    return count < SHORT_COUNTS ? count + 1 : count * 3 + 1;
}

static void sum_is_exact_for_integers(const sl_kernels *kernels) {
    for (int64_t count = 0; count < 20000; count = next_count(count)) {
        begin_case("sum of %d", (int)count);
        float *x = blank_floats(count);
        double expected = 0;
        for (int64_t i = 0; i < count; i++) {
            x[i] = (float)(1 + random_below(500));
            expected += x[i];
        }
        expect_near(kernels->sum(x, count), expected, 0, 0);
    }
}

static void sum_of_a_long_row_does_not_drift(const sl_kernels *kernels) {
    const int64_t count = 250001;
    float *x = blank_floats(count);
    for (int64_t i = 0; i < count; i++) {
        x[i] = 0.1F;
    }
    double expected = (double)count * 0.1F;
    expect_near(kernels->sum(x, count), expected, 8 * FLT_EPSILON * expected, 0);
}

static double fold_in(sl_fold fold, double total, double x) {
    switch (fold) {
    case SL_FOLD_SUM: return total + x;
    case SL_FOLD_MAGNITUDES: return total + fabs(x);
    case SL_FOLD_SQUARES: return total + x * x;
    case SL_FOLD_LEAST: return isnan(total) || total < x ? total : x;
    default: return isnan(total) || total > x ? total : x;
    }
}

static double first_total(sl_fold fold) {
    return fold == SL_FOLD_LEAST ? INFINITY : fold == SL_FOLD_GREATEST ? -INFINITY : 0;
}

/* Integers of one sign, which a lane of padding would beat; and sometimes a NaN. */
static float *terms_for(sl_fold fold, int64_t count) {
    float *x = blank_floats(count);
    for (int64_t i = 0; i < count; i++) {
        x[i] = (float)(1 + random_below(500)) * (fold == SL_FOLD_LEAST ? 1.0F : -1.0F);
    }
    if (random_below(4) == 0) {
        x[random_below(count)] = NAN;
    }
    return x;
}

static void rows_of_any_length_are_folded(const sl_kernels *kernels) {
    for (sl_fold fold = SL_FOLD_SUM; fold <= SL_FOLD_GREATEST; fold++) {
        for (int64_t count = 1; count < 2000; count = next_count(count)) {
            begin_case("fold %d of %d", fold, (int)count);
            const float *x = terms_for(fold, count);
            double expected = first_total(fold);
            for (int64_t i = 0; i < count; i++) {
                expected = fold_in(fold, expected, x[i]);
            }
            expect_near((float)kernels->fold_row(fold, x, count), (float)expected, 0, 0);
        }
    }
}

static void check_columns(const sl_kernels *kernels, sl_fold fold, sl_columns columns) {
    double totals[3 * SL_FOLD_GRAIN];
    for (size_t i = 0; i < SL_COUNT_OF(totals); i++) {
        totals[i] = first_total(fold);
    }
    kernels->fold_columns(fold, totals, &columns);
    for (int64_t i = 0; i < columns.count; i++) {
        double expected = first_total(fold);
        for (int64_t row = 0; row < columns.rows; row++) {
            expected =
                fold_in(fold, expected, columns.x[row * columns.row_step + i * columns.step]);
        }
        expect_near((float)totals[i], expected, 0, i);
    }
}

static void columns_at_any_steps_are_folded(const sl_kernels *kernels) {
    for (sl_fold fold = SL_FOLD_SUM; fold <= SL_FOLD_GREATEST; fold++) {
        for (int64_t count = 1; count < 40; count++) {
            int64_t rows = 1 + random_below(20);
            begin_case("fold %d of %d by %d", fold, (int)rows, (int)count);
            const float *x = terms_for(fold, rows * count);
            check_columns(kernels, fold, (sl_columns){x, rows, count, count, 1});
            check_columns(kernels, fold, (sl_columns){x, rows, 1, count, rows});
        }
    }
}

/* A wide spread leaves the largest result tiny, and it must still have its digits. */
static void log_softmax_is_right_for_any_length_and_spread(const sl_kernels *kernels) {
    for (int64_t count = 1; count < 20000; count = next_count(count)) {
        begin_case("log softmax of %d", (int)count);
        float *x = blank_floats(count);
        float *y = blank_floats(count);
        for (int64_t i = 0; i < count; i++) {
            x[i] = i % 7 == 3 ? -INFINITY : (float)(-500 - random_below(count % 2 ? 4 : 40));
        }
        int64_t best = random_below(count);
        x[best] = count % 2 ? -500.0F : -470.0F;
        double rest = 0;
        for (int64_t i = 0; i < count; i++) {
            rest += i == best ? 0 : exp((double)x[i] - x[best]);
        }
        kernels->softmax_rows(&(sl_logits){
            .count = 1, .length = count, .x = x, .y = y, .scale = 1, .takes_logarithm = true});
        for (int64_t i = 0; i < count; i++) {
            double expected = x[i] - x[best] - log1p(rest);
            expect_near(y[i], expected, 16 * unit_in_last_place(expected), i);
        }
    }
}

static void check_softmax(const sl_kernels *kernels, const float *x, int64_t count, float scale,
                          const float *mask) {
    float *logits = blank_floats(count);
    float largest = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        logits[i] = x[i] * scale + (mask ? mask[i] : 0);
        largest = fmaxf(largest, logits[i]);
    }
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        logits[i] -= largest;
        total += exp((double)logits[i]);
    }
    float *y = blank_floats(count);
    expect_true(kernels->softmax(y, x, count, scale, mask), "the row has a term");
    for (int64_t i = 0; i < count; i++) {
        double expected = exp((double)logits[i]) / total;
        expect_near(y[i], expected, 8 * unit_in_last_place(expected), i);
    }
    float *in_place = copy_floats(x, count);
    kernels->softmax(in_place, in_place, count, scale, mask);
    expect_same_bits(in_place, y, count);
}

static void softmax_is_right_for_any_length_scale_and_mask(const sl_kernels *kernels) {
    static const float hidden[] = {-INFINITY, -FLT_MAX, -10000};
    for (int64_t count = 1; count < 20000; count = next_count(count)) {
        begin_case("softmax of %d", (int)count);
        const float *x = random_floats(count);
        float *mask = random_floats(count);
        for (int64_t i = 0; i < count; i++) {
            /* So far below zero that a lane of padding would win the maximum. */
            mask[i] = i % 3 == 1 ? hidden[random_below(3)] : mask[i] - 500;
        }
        check_softmax(kernels, x, count, 1, NULL);
        check_softmax(kernels, x, count, -300, NULL);
        check_softmax(kernels, x, count, 2.7F, mask);
    }
}

static void softmax_tells_a_hidden_row_from_a_broken_one(const sl_kernels *kernels) {
    static const struct {
        float most, one;
        bool has_term;
    } rows[] = {
        {-INFINITY, -INFINITY, false}, {-INFINITY, NAN, true}, {1, NAN, true}, {1, INFINITY, true}};
    for (size_t r = 0; r < SL_COUNT_OF(rows); r++) {
        for (int64_t count = 1; count < 1000; count = next_count(count)) {
            begin_case("softmax of %d times %g and one %g", (int)count, rows[r].most, rows[r].one);
            float *x = blank_floats(count);
            for (int64_t i = 0; i < count; i++) {
                x[i] = rows[r].most;
            }
            x[random_below(count)] = rows[r].one;
            expect_true(kernels->softmax(x, x, count, 1, NULL) == rows[r].has_term,
                        "false means that every term is -infinity");
            for (int64_t i = 0; i < count; i++) {
                expect_near(x[i], NAN, 0, i);
            }
        }
    }
}

/* `size` bounds the elements, and with them the error of the mean. */
static void expect_normalized(const sl_normalize *row, double size) {
    double mean = 0;
    for (int64_t i = 0; row->centred && i < row->count; i++) {
        mean += row->x[i] / (double)row->count;
    }
    double variance = 0;
    for (int64_t i = 0; i < row->count; i++) {
        variance += (row->x[i] - mean) * (row->x[i] - mean) / (double)row->count;
    }
    double inverse = 1 / sqrt(variance + row->epsilon);
    expect_near(row->mean, mean, 2 * FLT_EPSILON * size, -1);
    expect_near(row->inverse_deviation, inverse, 8 * FLT_EPSILON * inverse, -2);
    for (int64_t i = 0; i < row->count; i++) {
        double expected = (row->x[i] - mean) * inverse * (row->scale ? row->scale[i] : 1) +
                          (row->bias ? row->bias[i] : 0);
        expect_near(row->y[i], expected, 8 * FLT_EPSILON * (size * inverse + 1), i);
    }
}

/* An offset of 100 would ruin a variance taken in one pass. */
static void normalize_is_right_with_any_parts_and_far_from_zero(const sl_kernels *kernels) {
    for (int64_t count = 1; count < 6000; count = next_count(count)) {
        for (int parts = 0; parts < 16; parts++) {
            begin_case("normalize of %d with parts %d", (int)count, parts);
            float offset = parts & 8 ? 100 : 0;
            float *x = random_floats(count);
            for (int64_t i = 0; i < count; i++) {
                x[i] += offset;
            }
            sl_normalize row = {.count = count,
                                .x = x,
                                .scale = parts & 1 ? random_floats(count) : NULL,
                                .bias = parts & 2 ? random_floats(count) : NULL,
                                .epsilon = 0.01F,
                                .centred = (parts & 4) != 0,
                                .y = blank_floats(count)};
            kernels->normalize(&row);
            expect_normalized(&row, offset + 1);
            const float *apart = row.y;
            row.y = x;
            kernels->normalize(&row);
            expect_same_bits(x, apart, count);
        }
    }
}

static void expect_column(const sl_normalize_columns *block, int64_t column) {
    double mean = 0;
    double squares = 0;
    for (int64_t at = column; at < block->rows * block->stride; at += block->stride) {
        mean += block->x[at] / (double)block->rows;
    }
    for (int64_t at = column; at < block->rows * block->stride; at += block->stride) {
        double term = block->x[at] - mean;
        squares += term * term;
        expect_near(block->y[at], term * block->factors[column] + block->biases[column], 1e-5, at);
    }
    expect_near(block->means[column], mean, 1e-6, column);
    expect_near(block->squares[column], squares, 1e-5, column);
}

static void columns_are_measured_and_scaled(const sl_kernels *kernels) {
    for (int64_t columns = 1; columns < 40; columns++) {
        begin_case("normalising %d columns", (int)columns);
        int64_t rows = 1 + random_below(16);
        int64_t span = matrix_span(rows, columns, columns + 1);
        sl_normalize_columns block = {rows,
                                      columns,
                                      columns + 1,
                                      random_floats(span),
                                      blank_floats(span),
                                      .means = blank_floats(columns),
                                      .squares = blank_floats(columns),
                                      .factors = random_floats(columns),
                                      .biases = random_floats(columns)};
        kernels->measure_columns(&block);
        kernels->scale_columns(&block);
        for (int64_t column = 0; column < columns; column++) {
            expect_column(&block, column);
        }
        expect_true(rows == 1 || block.y[columns] == UNTOUCHED, "the gap between rows is kept");
    }
}

static void softmax_of_several_rows_has_the_bits_of_each_alone(const sl_kernels *kernels) {
    for (int64_t length = 1; length < 6000; length = next_count(length)) {
        sl_logits rows = {.count = 1 + random_below(19),
                          .length = length,
                          .x_stride = length + 1,
                          .mask_stride = random_below(2) * length,
                          .y_stride = length + 2,
                          .scale = 2.7F};
        begin_case("softmax of %d rows of %d", (int)rows.count, (int)length);
        rows.x = random_floats(matrix_span(rows.count, length, rows.x_stride));
        rows.mask = random_floats(matrix_span(rows.count, length, rows.mask_stride));
        rows.y = blank_floats(matrix_span(rows.count, length, rows.y_stride));
        float *alone = blank_floats(length);
        kernels->softmax_rows(&rows);
        for (int64_t r = 0; r < rows.count; r++) {
            kernels->softmax(alone, rows.x + r * rows.x_stride, length, rows.scale,
                             rows.mask + r * rows.mask_stride);
            expect_same_bits(rows.y + r * rows.y_stride, alone, length);
        }
    }
}

static void expect_short_row(const sl_short_rows *rows, int64_t row) {
    const float *x = rows->x + row * rows->x_stride;
    double largest = -INFINITY;
    for (int64_t k = 0; k < rows->length; k++) {
        largest = x[k * rows->x_step] > largest ? x[k * rows->x_step] : largest;
    }
    double total = 0;
    for (int64_t k = 0; k < rows->length; k++) {
        total += exp(x[k * rows->x_step] - largest);
    }
    for (int64_t k = 0; k < rows->length; k++) {
        int64_t at = row * rows->y_stride + k * rows->y_step;
        expect_near(rows->y[at], exp(x[k * rows->x_step] - largest) / total, 4 * FLT_EPSILON, at);
    }
}

static void short_softmax_takes_rows_either_way_round(const sl_kernels *kernels) {
    static const float odd[] = {NAN, INFINITY, -INFINITY, 1e30F};
    for (int64_t i = 0; i < 256; i++) {
        sl_short_rows rows = {.count = 1 + random_below(40), .length = 1 + i % SL_SHORT_ROW};
        begin_case("%d rows of %d", (int)rows.count, (int)rows.length);
        rows.x_stride = i & 16 ? 1 : rows.length;
        rows.x_step = i & 16 ? rows.count : 1;
        rows.y_stride = i & 32 ? 1 : rows.length;
        rows.y_step = i & 32 ? rows.count : 1;
        float *x = random_floats(rows.count * rows.length);
        x[random_below(rows.count * rows.length)] = odd[i / 64];
        rows.x = x;
        rows.y = blank_floats(rows.count * rows.length);
        kernels->short_softmax(&rows);
        for (int64_t row = 0; row < rows.count; row++) {
            expect_short_row(&rows, row);
        }
    }
}

const kernel_check row_checks[] = {
    KERNEL_CHECK(softmax_of_several_rows_has_the_bits_of_each_alone),
    KERNEL_CHECK(short_softmax_takes_rows_either_way_round),
    KERNEL_CHECK(sum_is_exact_for_integers),
    KERNEL_CHECK(sum_of_a_long_row_does_not_drift),
    KERNEL_CHECK(rows_of_any_length_are_folded),
    KERNEL_CHECK(columns_at_any_steps_are_folded),
    KERNEL_CHECK(log_softmax_is_right_for_any_length_and_spread),
    KERNEL_CHECK(softmax_is_right_for_any_length_scale_and_mask),
    KERNEL_CHECK(softmax_tells_a_hidden_row_from_a_broken_one),
    KERNEL_CHECK(normalize_is_right_with_any_parts_and_far_from_zero),
    KERNEL_CHECK(columns_are_measured_and_scaled),
    {0},
};
