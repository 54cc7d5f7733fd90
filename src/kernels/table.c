/* The table of one instruction set's kernels. */
#include "kernels/variant.h"
#include "kernels/vector.h"

#define QUOTE(name) #name
#define EXPAND_AND_QUOTE(name) QUOTE(name)

const sl_kernels KERNEL(kernels) = {
    .name = EXPAND_AND_QUOTE(SL_VARIANT),
    .panel_width = PANEL_WIDTH,
    .gemm = KERNEL(gemm),
    .pack = KERNEL(pack),
    .transpose = KERNEL(transpose),
    .depthwise = KERNEL(depthwise),
    .max_pool = KERNEL(max_pool),
    .average_pool = KERNEL(average_pool),
    .unary = KERNEL(unary),
    .binary = KERNEL(binary),
    .softmax = KERNEL(softmax),
    .normalize = KERNEL(normalize),
    .sum = KERNEL(sum),
};
