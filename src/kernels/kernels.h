/* The table of kernels. Each is one source, compiled once for every instruction set.
 *
 * Kernels allocate nothing, touch no byte outside their arrays and need no alignment. An element's
 * result never depends on where it falls in a call, so callers may split work anywhere. Strides
 * are in elements. */
#ifndef SL_KERNELS_KERNELS_H
#define SL_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"
#include "sluice/value.h"

/* What is done to a sum while it is still in a register, in this order. */
typedef struct sl_finish {
    const float *bias;     /* one for each column; may be NULL */
    const float *residual; /* one for each result; may be NULL, or the result's own memory */
    int64_t residual_stride;
    bool clamps;
    float low, high; /* NaN stays NaN */
} sl_finish;

enum {
    SL_GEMM_ROWS = 6,         /* of one register tile, on every instruction set */
    SL_GEMM_SPARE = 32 * 1024 /* floats */
};

/* What panels hold. A panel is a row of layers, and a layer has a group of consecutive rows for
 * each column in turn. The last group is padded with zeros. */
typedef enum sl_panel_format {
    SL_PANELS_FLOAT32, /* floats are in groups of one */
    SL_PANELS_FLOAT16,
    SL_PANELS_BFLOAT16,
    SL_PANELS_PAIRS, /* of unsigned bytes */
    SL_PANELS_QUADS
} sl_panel_format;

static inline int64_t sl_panel_group(sl_panel_format format) {
    return format == SL_PANELS_QUADS ? 4 : format == SL_PANELS_PAIRS ? 2 : 1;
}

/* `rows` with that padding. */
static inline int64_t sl_panel_rows(sl_panel_format format, int64_t rows) {
    return (rows + sl_panel_group(format) - 1) & -sl_panel_group(format);
}

static inline int64_t sl_panel_element_bytes(sl_panel_format format) {
    return format == SL_PANELS_FLOAT32 ? 4 : sl_panel_group(format) == 1 ? 2 : 1;
}

/* C = finish(A x B), each element one chain of multiply-adds in order of depth.
 *
 * A row of A is `tap_count` runs of `tap_depth` elements, which lets a convolution read its input
 * where it lies. B is in panels: `panel_width` columns of every row in turn, the last panel padded
 * with zeros. */
typedef struct sl_gemm {
    int64_t rows, columns;
    int64_t tap_count, tap_depth;
    const float *a;
    int64_t a_stride;           /* between rows, if there are no `row_offsets` */
    const int64_t *row_offsets; /* of each row from `a`; may be NULL */
    const int64_t *tap_offsets; /* of each run from its row; may be NULL for a single run */
    const float *panels;
    const float *partial; /* sums over the depth before this, to go on from; may be NULL, or `c` */
    int64_t partial_stride;
    float *c;
    int64_t c_stride;
    sl_finish finish;
    const void *upcoming;   /* memory to fetch during the last panel; may be NULL */
    int64_t upcoming_bytes; /* 0 for a panel's */
    float *spare; /* SL_GEMM_SPARE, or NULL. Speeds up a deep product whose residual is `c` */
} sl_gemm;

/* `count` results, each a sum over the `depth` elements of `x`. The matrix's rows are contiguous.
 */
typedef struct sl_matvec {
    int64_t count, depth;
    const float *x, *matrix;
    int64_t stride;
    float *y;
} sl_matvec;

enum {
    SL_WIDE_ROWS = 4,
    SL_WIDE_COLUMNS = 16
};

/* C += A x B in float64, or in 64-bit integers that wrap. Each product is rounded and then added,
 * in order of depth. Rows and columns are multiples of those two, and A has no gaps. */
typedef struct sl_wide_gemm {
    bool real;
    int64_t rows, columns, depth;
    const void *a, *b;
    void *c;
    int64_t stride; /* between the rows of B, and of C */
} sl_wide_gemm;

/* Copies a strided matrix into some consecutive rows of panels. If its rows are contiguous and fill
 * whole panels, it may start at any byte. */
typedef struct sl_pack {
    int64_t rows, columns;
    const void *from;
    int64_t row_stride, column_stride;
    void *panels; /* the first row to write, which starts a layer, in the first panel */
    int64_t panel_stride;
    sl_panel_format format; /* of both sides' elements */
    bool is_signed;         /* the source is int8, and 128 is added to it */
} sl_pack;

/* A run of channels-last pixels that each combine the same taps of the input. */
typedef struct sl_window {
    int64_t pixels, channels, tap_count;
    const float *x;
    int64_t x_stride;           /* between the windows of consecutive results */
    const int64_t *tap_offsets; /* of each tap from `x` */
    float *y;
    int64_t y_stride;

    /* For convolutions. */
    const float *panels; /* a column for each channel, a row for each kernel element */
    int64_t panel_stride;
    const int64_t *tap_rows; /* each tap's kernel element */
    sl_finish finish;

    /* For `small_groups`, whose panels have a row for each input of a group in each kernel element.
     * `x` is at the first channel's group. */
    int64_t group_inputs, group_outputs;
    int64_t first_in_group; /* that channel's place in it */

    float divisor; /* average_pool */
} sl_window;

/* Element-wise functions, with ONNX's meaning. `alpha` and `beta` are named where they are used. */
typedef enum sl_function {
    SL_ADD,
    SL_SUBTRACT,
    SL_MULTIPLY,
    SL_DIVIDE,
    SL_MINIMUM, /* NaN if either is */
    SL_MAXIMUM,
    SL_PRELU,        /* a < 0 ? a * b : a */
    SL_GATE,         /* b > 0 ? a : 0 */
    SL_BINARY_COUNT, /* those below take one operand */

    SL_CLAMP = SL_BINARY_COUNT, /* min(max(x, alpha), beta); NaN stays NaN */
    SL_NEGATE,
    SL_ABSOLUTE,
    SL_SQUARE,
    SL_SQUARE_ROOT,
    SL_RECIPROCAL,
    SL_EXP,
    SL_LOG,
    SL_SINE,
    SL_COSINE,
    SL_ARCSINE,
    SL_ARCCOSINE,
    SL_ARCTANGENT,
    SL_POWER, /* x ^ alpha, for a multiple of 0.5 from -8 to 8 other than 0 */
    SL_SOFTPLUS,
    SL_MISH,
    SL_SELU, /* beta * (x < 0 ? alpha * expm1(x) : x) */
    SL_CELU, /* x < 0 ? alpha * expm1(x / alpha) : x, for a positive alpha */
    SL_ERF,
    SL_TANH,
    SL_SIGMOID,
    SL_GELU,
    SL_GELU_TANH,
    SL_LEAKY_RELU,   /* x < 0 ? alpha * x : x */
    SL_HARD_SIGMOID, /* clamp(alpha * x + beta, 0, 1) */
    SL_HARD_SWISH,
    SL_SOFTSIGN,
    SL_SIGN,
    SL_FLOOR,
    SL_CEILING,
    SL_ROUND,           /* halves go to even */
    SL_NEAREST_FLOAT16, /* as a Cast to that type and back */
    SL_NEAREST_BFLOAT16,
    SL_FUNCTION_COUNT
} sl_function;

/* Element-wise functions of other types. Integers wrap, and their quotients are truncated. */
typedef enum sl_plain {
    SL_PLAIN_NONE,
    SL_PLAIN_ADD,
    SL_PLAIN_SUBTRACT,
    SL_PLAIN_MULTIPLY,
    SL_PLAIN_DIVIDE,  /* no integer divisor may be 0 */
    SL_PLAIN_MINIMUM, /* NaN if either is */
    SL_PLAIN_MAXIMUM,
    SL_PLAIN_NEGATE, /* this and the next two ignore the second operand */
    SL_PLAIN_ABSOLUTE,
    SL_PLAIN_SIGN,
    SL_PLAIN_AND, /* from here on, only for integers */
    SL_PLAIN_OR,
    SL_PLAIN_XOR
} sl_plain;

typedef enum sl_relation {
    SL_IS_EQUAL,
    SL_IS_LESS,
    SL_IS_AT_MOST
} sl_relation;

/* y = (x - mean) / sqrt(variance + epsilon) * scale + bias over one row. */
typedef struct sl_normalize {
    int64_t count;
    const float *x;
    const float *scale, *bias; /* `count` of each; either may be NULL */
    float epsilon;
    bool centred;                  /* false takes the mean as 0, for RMS normalisation */
    float *y;                      /* may be x */
    float mean, inverse_deviation; /* results */
} sl_normalize;

/* y = softmax(x * scale + mask), or its logarithm, along each of `count` rows. */
typedef struct sl_logits {
    int64_t count, length;
    const float *x, *mask; /* `mask` may be NULL */
    float *y;              /* may be x */
    int64_t x_stride, mask_stride, y_stride;
    float scale;
    bool takes_logarithm;
} sl_logits;

enum {
    SL_SHORT_ROW = 16
};

/* `count` rows that are a stride apart, each of at most SL_SHORT_ROW elements a step apart. */
typedef struct sl_short_rows {
    int64_t count, length;
    const float *x;
    int64_t x_stride, x_step;
    float *y; /* may be x, laid out alike */
    int64_t y_stride, y_step;
} sl_short_rows;

/* How a reduction takes in a term. An extreme is NaN if any term is. */
typedef enum sl_fold {
    SL_FOLD_SUM,
    SL_FOLD_MAGNITUDES,
    SL_FOLD_SQUARES,
    SL_FOLD_LEAST,
    SL_FOLD_GREATEST
} sl_fold;

enum {
    SL_FOLD_GRAIN = 16 /* totals; the most lanes that any instruction set has */
};

/* `count` columns that are `step` apart. */
typedef struct sl_columns {
    const float *x;
    int64_t rows, row_step;
    int64_t count, step;
} sl_columns;

/* A matrix whose columns are normalised, and arrays with an element for each. */
typedef struct sl_normalize_columns {
    int64_t rows, columns, stride;
    const float *x;
    float *y; /* laid out as x, which it may be */
    float *means, *squares, *factors, *biases;

    const float *dy; /* for a gradient: laid out as x, and y may be it. Otherwise NULL */
    float *dy_sums, *dy_products, *dy_factors;
} sl_normalize_columns;

/* See narrow.h. */
struct sl_integer_gemm;
struct sl_narrow;
struct sl_rescale;

/* See winograd.h. */
struct sl_winograd_inputs;
struct sl_winograd_weights;
struct sl_winograd_results;

typedef struct sl_kernels {
    const char *name; /* as SLUICE_ISA takes it */
    int64_t lanes, panel_width;

    void (*gemm)(const sl_gemm *gemm);
    /* For few columns, and rounds differently. `panels` is each column of B in turn, and there is
     * no `partial`. */
    void (*slim_gemm)(const sl_gemm *gemm);
    void (*dot_rows)(const sl_matvec *product); /* a row for each result */
    void (*mix_rows)(const sl_matvec *product); /* a row for each element of x */
    void (*pack)(const sl_pack *pack);
    void (*wide_gemm)(const sl_wide_gemm *gemm);

    /* to[column * to_stride + row] = from[row * from_stride + column], for any 4-byte type. */
    void (*transpose)(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                      int64_t rows, int64_t columns);

    void (*winograd_inputs)(const struct sl_winograd_inputs *block);
    void (*winograd_weights)(const struct sl_winograd_weights *weights);
    void (*winograd_results)(const struct sl_winograd_results *results);

    void (*depthwise)(const sl_window *window);
    /* The groups under each vector of channels must have at most a vector of inputs together. */
    void (*small_groups)(const sl_window *window);
    void (*max_pool)(const sl_window *window);     /* -infinity for no taps; NaN if any is */
    void (*average_pool)(const sl_window *window); /* the sum of the taps over `divisor` */

    /* `y` may be an operand. A step is 1, or 0 to repeat one element. */
    void (*unary)(sl_function function, float *y, const float *x, int64_t count, float alpha,
                  float beta);
    void (*binary)(sl_function function, float *y, const float *a, int64_t a_step, const float *b,
                   int64_t b_step, int64_t count);

    /* For uint8, int32, int64 and float64; `compare` also takes uint64 and float32. Elements are
     * aligned, and `y` may be an operand. */
    void (*plain)(sl_plain function, sl_dtype dtype, void *y, const void *a, const void *b,
                  int64_t count);
    void (*compare)(sl_relation relation, sl_dtype dtype, uint8_t *y, const void *a, const void *b,
                    int64_t count);

    /* y = softmax(x * scale + mask), the product rounded before the sum. `mask` may be NULL and `y`
     * may be `x`. Returns false if every term is -infinity; the row is then NaN. */
    bool (*softmax)(float *y, const float *x, int64_t count, float scale, const float *mask);
    void (*softmax_rows)(const sl_logits *rows);      /* faster for several, with the same bits */
    void (*short_softmax)(const sl_short_rows *rows); /* rounds differently */
    void (*normalize)(sl_normalize *row);
    float (*sum)(const float *x, int64_t count);
    double (*fold_row)(sl_fold fold, const float *x, int64_t count);

    /* Takes each column into its total, from the first row on. `totals` is padded to a multiple of
     * SL_FOLD_GRAIN, and the padding may change. */
    void (*fold_columns)(sl_fold fold, double *totals, const sl_columns *columns);

    /* The first sets `means`, and `squares` to the sums of (x - mean)^2; it sums in float32, so it
     * is for few rows. The second gives y = (x - mean) * factor + bias. With `dy`, the first also
     * sums that and dy * (x - mean), and the second adds dy * dy_factor. */
    void (*measure_columns)(const sl_normalize_columns *block);
    void (*scale_columns)(const sl_normalize_columns *block);

    /* `stage` writes bytes of A as `integer_gemm` reads them, padded to a whole word. Its `zero` is
     * a level. */
    sl_panel_format integer_format;
    void (*stage)(uint32_t *words, const uint8_t *from, int64_t count, bool is_signed,
                  int32_t zero);
    void (*integer_gemm)(const struct sl_integer_gemm *gemm);
    void (*rescale)(const struct sl_rescale *rescale);

    /* ONNX's QuantizeLinear and DequantizeLinear, for uint8 or int8. NaN gives the least value. */
    void (*quantize)(uint8_t *y, const float *x, int64_t count, bool is_signed, int32_t zero,
                     float scale);
    void (*dequantize)(float *y, const uint8_t *x, int64_t count, bool is_signed, int32_t zero,
                       float scale);
    /* The least and the greatest of 0 and those elements that are not NaN. */
    void (*range)(const float *x, int64_t count, float *low, float *high);

    /* Writes `count` rows of one panel as float32. */
    void (*widen)(const struct sl_narrow *b, int64_t panel, int64_t first, int64_t count,
                  float *to);

    /* `gemm` with `b` for its panels, and the same bits as if they had been widened. */
    void (*narrow_gemm)(const sl_gemm *gemm, const struct sl_narrow *b, float *scratch);

    /* Faster for a row or two, and rounds differently: it scales the sum of each block. Only for
     * integers, a single run and no `partial`. */
    void (*block_gemm)(const sl_gemm *gemm, const struct sl_narrow *b, float *scratch);
} sl_kernels;

/* The best table for this CPU, or the one that SLUICE_ISA names. Static. */
sl_status sl_kernels_select(const sl_kernels **kernels);

#endif
