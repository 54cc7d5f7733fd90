/* Small integer helpers, and checked arithmetic for sizes that come from outside. */
#ifndef SL_BASE_NUMBERS_H
#define SL_BASE_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define SL_CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define SL_KIB ((size_t)1 << 10)
#define SL_MIB ((size_t)1 << 20)

enum {
    SL_CACHE_LINE = 64
};

static inline int64_t sl_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t sl_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t sl_clamp(int64_t value, int64_t low, int64_t high) {
    return sl_max(low, sl_min(value, high));
}

static inline size_t sl_size_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t sl_size_max(size_t a, size_t b) {
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t sl_divide_up(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

static inline size_t sl_round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

/* These return false on overflow. */
static inline bool sl_checked_add(int64_t a, int64_t b, int64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool sl_checked_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

#endif
