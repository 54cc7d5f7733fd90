/* Arrays beside guard pages, random data and comparisons for the kernel checks. */
#include "kernels/harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
    SLOT_COUNT = 16,
    SLOT_BYTES = 1 << 20 /* a multiple of any page size */
};

const kernel_check *const kernel_check_lists[6] = {matrix_checks, window_checks, elementwise_checks,
                                                   row_checks,    narrow_checks, plain_checks};

static char *slots; /* usable slots alternate with guards of the same size */
static size_t slots_used;
static bool ends_at_guard;
static uint64_t random_state;
static char case_name[200];

static void map_slots(void) {
    slots = mmap(NULL, (2 * (size_t)SLOT_COUNT + 1) * SLOT_BYTES, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect_true(slots != MAP_FAILED, "mmap succeeds");
    for (size_t i = 0; i < SLOT_COUNT; i++) {
        int result = mprotect(slots + (2 * i + 1) * SLOT_BYTES, SLOT_BYTES, PROT_READ | PROT_WRITE);
        expect_true(result == 0, "mprotect succeeds");
    }
}

void run_check(const kernel_check *check, const sl_kernels *kernels) {
    if (!slots) {
        map_slots();
    }
    random_state = 1;
    for (int side = 0; side < 2; side++) {
        ends_at_guard = side == 1;
        begin_case("%s", check->name);
        check->run(kernels);
    }
}

void begin_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(case_name, sizeof case_name, format, arguments);
    va_end(arguments);
    slots_used = 0;
}

static void *take_slot(size_t bytes) {
    expect_true(slots_used < SLOT_COUNT && bytes <= SLOT_BYTES, "the case's arrays fit the slots");
    char *slot = slots + (2 * slots_used++ + 1) * SLOT_BYTES;
    return ends_at_guard ? slot + SLOT_BYTES - bytes : slot;
}

int64_t random_below(int64_t limit) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(random_state >> 33) % limit;
}

float *blank_floats(int64_t count) {
    float *array = take_slot((size_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        array[i] = UNTOUCHED;
    }
    return array;
}

float *random_floats(int64_t count) {
    float *array = take_slot((size_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        array[i] = (float)random_below(1 << 24) * 0x1p-23F - 1;
    }
    return array;
}

float *copy_floats(const float *from, int64_t count) {
    size_t bytes = (size_t)count * sizeof(float);
    return memcpy(take_slot(bytes), from, bytes);
}

void *random_bytes(int64_t count) {
    uint8_t *array = take_slot((size_t)count);
    for (int64_t i = 0; i < count; i++) {
        array[i] = (uint8_t)random_below(256);
    }
    return array;
}

int64_t *blank_offsets(int64_t count) {
    size_t bytes = (size_t)count * sizeof(int64_t);
    return memset(take_slot(bytes), 0, bytes);
}

int64_t matrix_span(int64_t rows, int64_t columns, int64_t stride) {
    return rows == 0 || columns == 0 ? 0 : (rows - 1) * stride + columns;
}

void expect_true(bool condition, const char *what) {
    if (!condition) {
        char message[400];
        (void)snprintf(message, sizeof message, "%s: it is not true that %s", case_name, what);
        report_failure(message);
    }
}

static void report_difference(float actual, double expected, double tolerance, int64_t index) {
    char message[400];
    (void)snprintf(message, sizeof message, "%s: element %lld is %.9g, not %.9g within %.3g",
                   case_name, (long long)index, actual, expected, tolerance);
    report_failure(message);
}

void expect_near(float actual, double expected, double tolerance, int64_t index) {
    bool matches = fabs(actual - expected) <= tolerance;
    if (isnan(expected)) {
        matches = isnan(actual);
    } else if (isinf((float)expected)) {
        matches = actual == (float)expected;
    }
    if (!matches) {
        report_difference(actual, expected, tolerance, index);
    }
}

static uint32_t bits_of(const float *x) {
    uint32_t bits;
    memcpy(&bits, x, sizeof bits);
    return bits;
}

void expect_same_bits(const float *actual, const float *expected, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (bits_of(actual + i) != bits_of(expected + i)) {
            report_difference(actual[i], expected[i], 0, i);
        }
    }
}

double unit_in_last_place(double x) {
    return fabs(x) >= FLT_MIN && isfinite(x) ? ldexp(FLT_EPSILON, ilogb(x)) : FLT_TRUE_MIN;
}

sl_finish random_finish(int64_t parts, int64_t rows, int64_t columns, int64_t stride) {
    return (sl_finish){
        .bias = parts & 1 ? random_floats(columns) : NULL,
        .residual = parts & 2 ? random_floats(matrix_span(rows, columns, stride)) : NULL,
        .residual_stride = stride,
        .clamps = (parts & 4) != 0,
        .low = -0.75F,
        .high = 1.5F,
    };
}

sl_finish move_finish(sl_finish finish, int64_t row, int64_t column) {
    if (finish.bias) {
        finish.bias += column;
    }
    if (finish.residual) {
        finish.residual += row * finish.residual_stride + column;
    }
    return finish;
}

double apply_finish(const sl_finish *finish, double sum, int64_t row, int64_t column) {
    sum += finish->bias ? finish->bias[column] : 0;
    sum += finish->residual ? finish->residual[row * finish->residual_stride + column] : 0;
    return finish->clamps && !isnan(sum) ? fmin(fmax(sum, finish->low), finish->high) : sum;
}
