/* The table of one instruction set's kernels. */
#include "kernels/variant.h"
#include "kernels/vector_narrow.h"

#define QUOTE(name) #name
#define EXPAND_AND_QUOTE(name) QUOTE(name)

const sl_kernels INTEGER_KERNEL(kernels) = {
    .name = EXPAND_AND_QUOTE(SL_INTEGER_VARIANT),
    .lanes = LANES,
    .panel_width = PANEL_WIDTH,
    .gemm = KERNEL(gemm),
    .slim_gemm = KERNEL(slim_gemm),
    .dot_rows = KERNEL(dot_rows),
    .mix_rows = KERNEL(mix_rows),
    .pack = KERNEL(pack),
    .wide_gemm = KERNEL(wide_gemm),
    .transpose = KERNEL(transpose),
    .winograd_inputs = KERNEL(winograd_inputs),
    .winograd_weights = KERNEL(winograd_weights),
    .winograd_results = KERNEL(winograd_results),
    .depthwise = KERNEL(depthwise),
    .small_groups = KERNEL(small_groups),
    .max_pool = KERNEL(max_pool),
    .average_pool = KERNEL(average_pool),
    .unary = KERNEL(unary),
    .binary = KERNEL(binary),
    .plain = KERNEL(plain),
    .compare = KERNEL(compare),
    .softmax = KERNEL(softmax),
    .softmax_rows = KERNEL(softmax_rows),
    .short_softmax = KERNEL(short_softmax),
    .normalize = KERNEL(normalize),
    .measure_columns = KERNEL(measure_columns),
    .scale_columns = KERNEL(scale_columns),
    .sum = KERNEL(sum),
    .fold_row = KERNEL(fold_row),
    .fold_columns = KERNEL(fold_columns),
    .integer_format = DOT_GROUP == 4 ? SL_PANELS_QUADS : SL_PANELS_PAIRS,
    .stage = INTEGER_KERNEL(stage),
    .integer_gemm = INTEGER_KERNEL(integer_gemm),
    .rescale = KERNEL(rescale),
    .quantize = KERNEL(quantize),
    .dequantize = KERNEL(dequantize),
    .range = KERNEL(range),
    .widen = KERNEL(widen),
    .narrow_gemm = KERNEL(narrow_gemm),
    .block_gemm = KERNEL(block_gemm),
};
