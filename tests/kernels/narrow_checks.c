/* The kernels for narrow weights, against plain loops. */
#include "kernels/harness.h"
#include "kernels/narrow.h"

/* Packs a row-major matrix, or the transpose of one. */
static sl_panels packed(const sl_kernels *kernels, sl_pack pack, bool transposes) {
    int64_t size = sl_panel_element_bytes(pack.format);
    pack.row_stride = transposes ? 1 : pack.columns;
    pack.column_stride = transposes ? pack.rows : 1;
    pack.panel_stride = sl_panel_rows(pack.format, pack.rows) * kernels->panel_width;
    pack.panels =
        random_bytes(sl_divide_up(pack.columns, kernels->panel_width) * pack.panel_stride * size);
    kernels->pack(&pack);
    return (sl_panels){pack.format, pack.panels, pack.panel_stride * size};
}

static int32_t value_of(uint8_t byte, bool is_signed) {
    return is_signed && byte > INT8_MAX ? byte - 256 : byte;
}

typedef struct integer_case {
    int64_t rows, columns, depth;
    bool a_is_signed, b_is_signed, transposes, accumulates;
    uint8_t *a, *b, *a_zeros, *b_zeros;
} integer_case;

static integer_case random_integers(int64_t rows, int64_t columns, int64_t depth) {
    int64_t flags = random_below(16);
    begin_case("integer product %dx%dx%d, flags %d", (int)rows, (int)columns, (int)depth,
               (int)flags);
    integer_case c = {rows,      columns,   depth,     flags & 1,
                      flags & 2, flags & 4, flags & 8, .a = random_bytes(rows * depth)};
    c.b = random_bytes(depth * columns);
    c.a_zeros = random_bytes(rows);
    c.b_zeros = random_bytes(columns);
    return c;
}

static int32_t *levels_of(const uint8_t *bytes, int64_t count, bool is_signed) {
    int32_t *levels = random_bytes(4 * count);
    for (int64_t i = 0; i < count; i++) {
        levels[i] = value_of(bytes[i], is_signed) + (is_signed ? 128 : 0);
    }
    return levels;
}

static int64_t exact_sum(const integer_case *c, int64_t m, int64_t n) {
    int64_t sum = 0;
    for (int64_t k = 0; k < c->depth; k++) {
        uint8_t b = c->b[c->transposes ? n * c->depth + k : k * c->columns + n];
        sum += (int64_t)(value_of(c->a[m * c->depth + k], c->a_is_signed) -
                         value_of(c->a_zeros[m], c->a_is_signed)) *
               (value_of(b, c->b_is_signed) - value_of(c->b_zeros[n], c->b_is_signed));
    }
    return sum;
}

/* Returns the first sum. */
static int32_t multiply_and_compare(const sl_kernels *kernels, const integer_case *c) {
    int64_t layers = sl_divide_up(c->depth, sl_panel_group(kernels->integer_format));
    uint32_t *words = random_bytes(4 * c->rows * layers);
    sl_pack b = {.rows = c->depth,
                 .columns = c->columns,
                 .from = c->b,
                 .format = kernels->integer_format,
                 .is_signed = c->b_is_signed};
    sl_integer_gemm gemm = {c->rows,
                            c->columns,
                            1,
                            layers,
                            words,
                            layers,
                            .a_zeros = levels_of(c->a_zeros, c->rows, c->a_is_signed),
                            .a_zero_step = 1,
                            .accumulates = c->accumulates,
                            .c_stride = c->columns + 1};
    gemm.panels = (const uint8_t *)packed(kernels, b, c->transposes).data;
    gemm.b_zeros = levels_of(c->b_zeros, c->columns, c->b_is_signed);
    int64_t span = matrix_span(c->rows, c->columns, gemm.c_stride);
    gemm.c = memset(random_bytes(4 * span), 1, (size_t)(4 * span));
    for (int64_t m = 0; m < c->rows; m++) {
        kernels->stage(words + m * layers, c->a + m * c->depth, c->depth, c->a_is_signed,
                       gemm.a_zeros[m]);
    }
    gemm.a_bytes = c->a_is_signed || c->depth % 4 != 0 ? NULL : c->a;
    gemm.a_byte_stride = c->depth;
    kernels->integer_gemm(&gemm);
    for (int64_t i = 0; i < span; i++) {
        bool is_gap = i % gemm.c_stride == c->columns;
        int64_t expected = is_gap ? 0 : exact_sum(c, i / gemm.c_stride, i % gemm.c_stride);
        expected += is_gap || c->accumulates ? 0x01010101 : 0;
        expect_true((uint32_t)gemm.c[i] == (uint32_t)expected, "each sum is exact");
    }
    return gemm.c[0];
}

static void integer_gemm_is_exact_for_every_tile_shape(const sl_kernels *kernels) {
    for (int64_t rows = 1; rows <= 8; rows++) {
        for (int64_t columns = 1; columns <= kernels->panel_width + 2; columns += 1 + rows % 3) {
            integer_case c = random_integers(rows, columns, random_below(14));
            multiply_and_compare(kernels, &c);
        }
    }
    integer_case tall = random_integers(250, kernels->panel_width + 1, 5);
    multiply_and_compare(kernels, &tall);
    integer_case deep = random_integers(2, 2 * kernels->panel_width + 1, 301);
    multiply_and_compare(kernels, &deep);
}

static void integer_gemm_is_exact_for_weights_of_reduced_range(const sl_kernels *kernels) {
    for (int64_t rows = 5; rows <= 18; rows++) {
        integer_case c = random_integers(rows < 18 ? rows : 250, 3 * kernels->panel_width + 1,
                                         4 * (1 + random_below(9)));
        c.a_is_signed = false;
        for (int64_t i = 0; i < c.depth * c.columns; i++) {
            c.b[i] = sl_level((uint8_t)(64 + c.b[i] % 129), c.b_is_signed);
        }
        c.b[random_below(c.depth * c.columns)] = sl_level(255, c.b_is_signed); /* in one panel */
        multiply_and_compare(kernels, &c);
    }
}

static void integer_gemm_never_saturates(const sl_kernels *kernels) {
    static const struct {
        uint8_t a, a_zero, b, b_zero;
        int32_t sum;
    } extremes[] = {{255, 0, 127, 0, 2072640},
                    {255, 0, 128, 0, -2088960},
                    {0, 255, 128, 127, 4161600},
                    /* Either side of the range that x86's product of bytes can take. */
                    {255, 0, 64, 0, 1044480},
                    {255, 0, 65, 0, 1060800},
                    {255, 0, 256 - 64, 0, -1044480},
                    {255, 0, 256 - 65, 0, -1060800}};
    for (size_t i = 0; i < SL_COUNT_OF(extremes); i++) {
        integer_case c = random_integers(7, kernels->panel_width, 64);
        c.a_is_signed = c.accumulates = false;
        c.b_is_signed = true;
        memset(c.a, extremes[i].a, (size_t)(c.rows * c.depth));
        memset(c.a_zeros, extremes[i].a_zero, (size_t)c.rows);
        memset(c.b, extremes[i].b, (size_t)(c.depth * c.columns));
        memset(c.b_zeros, extremes[i].b_zero, (size_t)c.columns);
        expect_true(multiply_and_compare(kernels, &c) == extremes[i].sum,
                    "the sum is the known one");
    }
}

static float half_value(uint16_t bits, sl_panel_format format) {
    int fraction_bits = format == SL_PANELS_FLOAT16 ? 10 : 7;
    int most = (1 << (15 - fraction_bits)) - 1;
    int exponent = bits >> fraction_bits & most;
    int fraction = bits & ((1 << fraction_bits) - 1);
    double size = exponent == most ? (fraction ? NAN : INFINITY)
                                   : ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                                           (exponent ? exponent : 1) - most / 2 - fraction_bits);
    return (float)(bits >> 15 ? -size : size);
}

static void every_half_widens_exactly(const sl_kernels *kernels) {
    const int64_t count = 1 << 16;
    uint16_t *halves = random_bytes(2 * count);
    float *floats = blank_floats(count);
    for (int64_t i = 0; i < count; i++) {
        halves[i] = (uint16_t)i;
    }
    for (sl_panel_format format = SL_PANELS_FLOAT16; format <= SL_PANELS_BFLOAT16; format++) {
        kernels->widen(&(sl_narrow){.values = {.format = format, .data = (const char *)halves}}, 0,
                       0, count / kernels->panel_width, floats);
        for (int64_t i = 0; i < count; i++) {
            expect_near(floats[i], half_value(halves[i], format), 0, i);
        }
    }
}

/* A narrow matrix with its columns one after another, and what it stands for, likewise. */
typedef struct narrow_case {
    sl_narrow b;
    float *values;
} narrow_case;

static narrow_case random_halves(const sl_kernels *kernels, int64_t depth, int64_t columns) {
    sl_panel_format format = random_below(2) ? SL_PANELS_FLOAT16 : SL_PANELS_BFLOAT16;
    bool transposes = random_below(2);
    uint16_t *halves = random_bytes(2 * depth * columns);
    narrow_case c = {.values = blank_floats(depth * columns)};
    for (int64_t i = 0; i < depth * columns; i++) {
        halves[i] &= 0xBFFF; /* below 2 */
        c.values[transposes ? i : i % columns * depth + i / columns] =
            half_value(halves[i], format);
    }
    c.b.values = packed(kernels, (sl_pack){depth, columns, halves, .format = format}, transposes);
    return c;
}

static int field_of(const uint8_t *bytes, int bits, int64_t index) {
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

static narrow_case random_blocks(const sl_kernels *kernels, int64_t depth, int64_t columns) {
    narrow_case c = {.b.bits = 2 << random_below(3)};
    c.b.block = SL_LEAST_BLOCK * (1 + random_below(3));
    int64_t blocks = sl_divide_up(depth, c.b.block);
    int64_t length = blocks * c.b.block * c.b.bits / 8;
    int64_t zero_length = sl_divide_up(blocks * c.b.bits, 8);
    int64_t kind = random_below(3); /* of zero point: none, fields, or floats like the scales */
    const uint8_t *fields = random_bytes(length * columns);
    const uint8_t *zeros = random_bytes(zero_length * columns);
    const float *scales = random_floats(blocks * columns);
    c.values = blank_floats(depth * columns);
    for (int64_t i = 0; i < depth * columns; i++) {
        int64_t n = i / depth;
        int64_t block = i % depth / c.b.block;
        float scale = scales[n * blocks + block];
        int zero = kind ? field_of(zeros + n * zero_length, c.b.bits, block) : 1 << (c.b.bits - 1);
        float field = (float)field_of(fields + n * length, c.b.bits, i % depth);
        c.values[i] = (field - (kind == 2 ? scale : (float)zero)) * scale;
    }
    c.b.values =
        packed(kernels, (sl_pack){length, columns, fields, .format = SL_PANELS_QUADS}, true);
    c.b.scales = packed(kernels, (sl_pack){blocks, columns, .from = scales}, true);
    if (kind == 1) {
        c.b.zeros = packed(kernels,
                           (sl_pack){zero_length, columns, zeros, .format = SL_PANELS_QUADS}, true);
    } else if (kind == 2) {
        c.b.zeros = c.b.scales;
    }
    return c;
}

/* With a residual in the result's own memory. `plain` gets a result of its own. */
static sl_gemm product_with(const sl_kernels *kernels, const narrow_case *c, sl_gemm *plain) {
    int64_t depth = plain->tap_count * plain->tap_depth;
    int64_t count = plain->rows * plain->columns;
    plain->a = random_floats(plain->rows + depth);
    plain->a_stride = 1;
    plain->c_stride = plain->columns;
    plain->finish = random_finish(7, plain->rows, plain->columns, plain->columns);
    plain->finish.high = 1e4F;
    sl_gemm narrow = *plain;
    narrow.finish.residual = narrow.c = copy_floats(plain->finish.residual, count);
    plain->c = blank_floats(count);
    plain->panels =
        (const void *)packed(kernels, (sl_pack){depth, plain->columns, .from = c->values}, true)
            .data;
    kernels->gemm(plain);
    return narrow;
}

static void narrow_gemm_has_the_bits_of_widened_panels(const sl_kernels *kernels) {
    static const int64_t shapes[][3] = {{1, 1, 70}, {1, 3, 5},   {2, 1, 300}, {13, 1, 270},
                                        {3, 3, 40}, {260, 1, 9}, {2, 1, 0}};
    static const int64_t tap_offsets[] = {2, 0, 5};
    for (size_t i = 0; i < 3 * SL_COUNT_OF(shapes); i++) {
        begin_case("narrow product %zu", i);
        const int64_t *shape = shapes[i / 3];
        sl_gemm plain = {shape[0], kernels->panel_width + 3, shape[1], shape[2],
                         .tap_offsets = shape[1] > 1 ? tap_offsets : NULL};
        narrow_case c =
            (i % 3 ? random_halves : random_blocks)(kernels, shape[1] * shape[2], plain.columns);
        sl_gemm gemm = product_with(kernels, &c, &plain);
        kernels->narrow_gemm(&gemm, &c.b, blank_floats(SL_WIDENED_ROWS * kernels->panel_width));
        expect_same_bits(gemm.c, plain.c, plain.rows * plain.columns);
    }
}

static void block_gemm_agrees_but_for_rounding(const sl_kernels *kernels) {
    for (int64_t depth = 1; depth < 170; depth += 7) {
        begin_case("product of blocks, %d deep", (int)depth);
        sl_gemm plain = {2, kernels->panel_width + 3, 1, .tap_depth = depth};
        narrow_case c = random_blocks(kernels, depth, plain.columns);
        sl_gemm gemm = product_with(kernels, &c, &plain);
        kernels->block_gemm(&gemm, &c.b, blank_floats(sl_block_gemm_scratch(depth, c.b.block)));
        for (int64_t i = 0; i < plain.rows * plain.columns; i++) {
            expect_near(gemm.c[i], plain.c[i], 4 * FLT_EPSILON * (double)(depth << c.b.bits), i);
        }
    }
}

static float saturated(float x, int32_t zero, bool is_signed) {
    float low = is_signed ? INT8_MIN : 0;
    return fminf(fmaxf(rintf(x) + (float)zero, low), low + UINT8_MAX);
}

static void quantising_rounds_halves_to_even_and_saturates(const sl_kernels *kernels) {
    for (int64_t count = 5; count < 700; count += 97) {
        begin_case("quantising %d", (int)count);
        bool is_signed = count % 2;
        float *x = blank_floats(count);
        float *back = blank_floats(count);
        uint8_t *y = random_bytes(count);
        int64_t middle = count / 2 + 1;
        for (int64_t i = 0; i < count; i++) {
            x[i] = i == 2 ? NAN : (float)(i - middle) * 1.5F;
        }
        kernels->quantize(y, x, count, is_signed, 77, 3);
        kernels->dequantize(back, y, count, is_signed, 77, 3);
        for (int64_t i = 0; i < count; i++) {
            float level = saturated(x[i] / 3, 77, is_signed);
            expect_near((float)value_of(y[i], is_signed), level, 0, i);
            expect_near(back[i], (level - 77) * 3, 0, i);
        }
        float low = 1, high = 1;
        kernels->range(x, count, &low, &high);
        expect_true(low == x[0] && high == x[count - 1], "the range leaves out NaN");
    }
}

static void rescaling_takes_its_steps_in_order(const sl_kernels *kernels) {
    for (int64_t columns = 1; columns < 400; columns += 43) {
        begin_case("rescaling %d columns", (int)columns);
        int32_t *sums = levels_of(random_bytes(2 * columns), 2 * columns, false);
        sl_rescale job = {2,
                          columns,
                          sums,
                          SL_INT32,
                          columns,
                          sums,
                          0,
                          columns % 2,
                          .row_scale_step = 1,
                          .y_stride = columns,
                          .zero = -5};
        job.scales = random_floats(columns);
        job.row_scales = random_floats(2);
        job.bias = random_floats(columns);
        float *floats = job.y = blank_floats(2 * columns);
        job.type = SL_FLOAT32;
        kernels->rescale(&job);
        uint8_t *bytes = job.y = random_bytes(2 * columns);
        job.type = SL_INT8;
        kernels->rescale(&job);
        for (int64_t i = 0; i < 2 * columns; i++) {
            int64_t n = i % columns;
            float sum = (float)(sums[i] + sums[n * job.offset_step]);
            expect_near(floats[i], sum * job.scales[n] * job.row_scales[i / columns] + job.bias[n],
                        0, i);
            expect_near((float)value_of(bytes[i], true), saturated(floats[i], job.zero, true), 0,
                        i);
        }
    }
}

const kernel_check narrow_checks[] = {
    KERNEL_CHECK(integer_gemm_is_exact_for_every_tile_shape),
    KERNEL_CHECK(integer_gemm_is_exact_for_weights_of_reduced_range),
    KERNEL_CHECK(integer_gemm_never_saturates),
    KERNEL_CHECK(every_half_widens_exactly),
    KERNEL_CHECK(narrow_gemm_has_the_bits_of_widened_panels),
    KERNEL_CHECK(block_gemm_agrees_but_for_rounding),
    KERNEL_CHECK(quantising_rounds_halves_to_even_and_saturates),
    KERNEL_CHECK(rescaling_takes_its_steps_in_order),
    {0},
};
