/* What the kernel checks share. They use no test framework, so that they also run under an emulator
 * for which none is installed. */
#ifndef SL_TESTS_KERNELS_HARNESS_H
#define SL_TESTS_KERNELS_HARNESS_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "kernels/kernels.h"

typedef struct kernel_check {
    const char *name;
    void (*run)(const sl_kernels *kernels);
} kernel_check;

#define KERNEL_CHECK(function) \
    { #function, function }

/* Each list ends with an empty entry. */
extern const kernel_check matrix_checks[], window_checks[], elementwise_checks[], row_checks[],
    narrow_checks[], plain_checks[];
extern const kernel_check *const kernel_check_lists[6];

/* A table with a dot product shares the kernels of most lists with one that is checked anyway. */
static inline bool has_own_kernels(const sl_kernels *kernels, const kernel_check *list) {
    return kernels->integer_format != SL_PANELS_QUADS || list == narrow_checks;
}

/* Runs a check twice: with every array starting at a guard page, then ending at one. */
void run_check(const kernel_check *check, const sl_kernels *kernels);

/* Each test program defines this. It does not return. */
void report_failure(const char *message);

/* Names what follows in failures, and takes back every array. */
void begin_case(const char *format, ...) SL_PRINTF(1);

/* Fills the arrays that kernels write, and must survive between their rows. */
#define UNTOUCHED 12345.0F

float *blank_floats(int64_t count);
float *random_floats(int64_t count); /* in [-1, 1) */
float *copy_floats(const float *from, int64_t count);
void *random_bytes(int64_t count);
int64_t *blank_offsets(int64_t count);
int64_t random_below(int64_t limit);

/* The elements from the first of a matrix to its last. */
int64_t matrix_span(int64_t rows, int64_t columns, int64_t stride);

void expect_true(bool condition, const char *what);
/* NaN and infinities, once `expected` is rounded, must match whatever the tolerance. */
void expect_near(float actual, double expected, double tolerance, int64_t index);
void expect_same_bits(const float *actual, const float *expected, int64_t count);

/* The spacing of float32 numbers around `x`. */
double unit_in_last_place(double x);

/* A finish whose bias, residual and clamp are the three low bits of `parts`. */
sl_finish random_finish(int64_t parts, int64_t rows, int64_t columns, int64_t stride);
/* The finish of the part of a result that starts at `row` and `column`. */
sl_finish move_finish(sl_finish finish, int64_t row, int64_t column);
double apply_finish(const sl_finish *finish, double sum, int64_t row, int64_t column);

#endif
