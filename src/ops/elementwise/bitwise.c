/* Operators on the bits of integers. They work on 64 bits, and the result is cut to its type. */
#include "ops/elementwise/pointwise.h"

enum {
    WIDTH = 64
};

static uint64_t both(uint64_t a, uint64_t b, bool is_signed) {
    (void)is_signed;
    return a & b;
}

static uint64_t either(uint64_t a, uint64_t b, bool is_signed) {
    (void)is_signed;
    return a | b;
}

static uint64_t differing(uint64_t a, uint64_t b, bool is_signed) {
    (void)is_signed;
    return a ^ b;
}

static uint64_t complement(uint64_t x, uint64_t unused, bool is_signed) {
    (void)unused;
    return differing(x, UINT64_MAX, is_signed);
}

/* A negative distance reads as a huge one, which shifts everything out. */
static uint64_t shift_left(uint64_t x, uint64_t distance, bool is_signed) {
    (void)is_signed;
    return distance < WIDTH ? x << distance : 0;
}

static uint64_t shift_right(uint64_t x, uint64_t distance, bool is_signed) {
    uint64_t fill = is_signed && (int64_t)x < 0 ? UINT64_MAX : 0;
    return distance < WIDTH ? ((x ^ fill) >> distance) ^ fill : fill;
}

static const sl_rule and_rule = {.types = SL_INTEGERS, .plain = SL_PLAIN_AND, .integer = both};
static const sl_rule or_rule = {.types = SL_INTEGERS, .plain = SL_PLAIN_OR, .integer = either};
static const sl_rule xor_rule = {.types = SL_INTEGERS, .plain = SL_PLAIN_XOR, .integer = differing};
static const sl_rule not_rule = {.types = SL_INTEGERS, .integer = complement};
static const sl_rule left_rule = {.types = SL_INTEGERS, .integer = shift_left};
static const sl_rule right_rule = {.types = SL_INTEGERS, .integer = shift_right};

static sl_status shift_parse(sl_attributes *attributes, void *params) {
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    if (!sl_attribute_find(attributes, "direction", SL_ATTRIBUTE_STRING)) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"direction\" is missing");
    }
    bool is_right = sl_attribute_choice(attributes, "direction", directions);
    ((sl_pointwise *)params)->rule = is_right ? &right_rule : &left_rule;
    return SL_OK;
}

static const sl_op rows[] = {
    {SL_POINTWISE("BitwiseAnd", 18, 2), .data = &and_rule},
    {SL_POINTWISE("BitwiseOr", 18, 2), .data = &or_rule},
    {SL_POINTWISE("BitwiseXor", 18, 2), .data = &xor_rule},
    {SL_POINTWISE("BitwiseNot", 18, 1), .data = &not_rule},
    {SL_POINTWISE("BitShift", 11, 2), SL_POINTWISE_PARSED_BY(shift_parse)},
};

SL_OP_FAMILY(bitwise, rows);
