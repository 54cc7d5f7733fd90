/* The kernels of the instruction set being compiled, each named with SL_VARIANT as a suffix. */
#ifndef SL_KERNELS_VARIANT_H
#define SL_KERNELS_VARIANT_H

#include "kernels/kernels.h"

#define SL_JOIN(name, variant) sl_##name##_##variant
#define SL_EXPAND_AND_JOIN(name, variant) SL_JOIN(name, variant)
#define KERNEL(name) SL_EXPAND_AND_JOIN(name, SL_VARIANT)

/* An instruction set that only adds a dot product has its own table and integer kernels, and shares
 * the rest. */
#define INTEGER_KERNEL(name) SL_EXPAND_AND_JOIN(name, SL_INTEGER_VARIANT)

void KERNEL(gemm)(const sl_gemm *gemm);
void KERNEL(slim_gemm)(const sl_gemm *gemm);
void KERNEL(dot_rows)(const sl_matvec *product);
void KERNEL(mix_rows)(const sl_matvec *product);
void KERNEL(pack)(const sl_pack *pack);
void KERNEL(wide_gemm)(const sl_wide_gemm *gemm);
void KERNEL(transpose)(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                       int64_t rows, int64_t columns);
void KERNEL(winograd_inputs)(const struct sl_winograd_inputs *block);
void KERNEL(winograd_weights)(const struct sl_winograd_weights *weights);
void KERNEL(winograd_results)(const struct sl_winograd_results *results);
void KERNEL(depthwise)(const sl_window *window);
void KERNEL(small_groups)(const sl_window *window);
void KERNEL(max_pool)(const sl_window *window);
void KERNEL(average_pool)(const sl_window *window);
void KERNEL(unary)(sl_function function, float *y, const float *x, int64_t count, float alpha,
                   float beta);
void KERNEL(analytic)(sl_function function, float *y, const float *x, int64_t count, float alpha,
                      float beta);
void KERNEL(nearest)(sl_function function, float *y, const float *x, int64_t count);
void KERNEL(binary)(sl_function function, float *y, const float *a, int64_t a_step, const float *b,
                    int64_t b_step, int64_t count);
void KERNEL(plain)(sl_plain function, sl_dtype dtype, void *y, const void *a, const void *b,
                   int64_t count);
void KERNEL(compare)(sl_relation relation, sl_dtype dtype, uint8_t *y, const void *a, const void *b,
                     int64_t count);
bool KERNEL(softmax)(float *y, const float *x, int64_t count, float scale, const float *mask);
void KERNEL(softmax_rows)(const sl_logits *rows);
void KERNEL(short_softmax)(const sl_short_rows *rows);
void KERNEL(normalize)(sl_normalize *row);
void KERNEL(measure_columns)(const sl_normalize_columns *block);
void KERNEL(scale_columns)(const sl_normalize_columns *block);
float KERNEL(sum)(const float *x, int64_t count);
double KERNEL(fold_row)(sl_fold fold, const float *x, int64_t count);
void KERNEL(fold_columns)(sl_fold fold, double *totals, const sl_columns *columns);

void INTEGER_KERNEL(stage)(uint32_t *words, const uint8_t *from, int64_t count, bool is_signed,
                           int32_t zero);
void INTEGER_KERNEL(integer_gemm)(const struct sl_integer_gemm *gemm);
void KERNEL(rescale)(const struct sl_rescale *rescale);
void KERNEL(quantize)(uint8_t *y, const float *x, int64_t count, bool is_signed, int32_t zero,
                      float scale);
void KERNEL(dequantize)(float *y, const uint8_t *x, int64_t count, bool is_signed, int32_t zero,
                        float scale);
void KERNEL(range)(const float *x, int64_t count, float *low, float *high);
void KERNEL(pack_narrow)(const sl_pack *pack);
void KERNEL(widen)(const struct sl_narrow *b, int64_t panel, int64_t first, int64_t count,
                   float *to);
void KERNEL(narrow_gemm)(const sl_gemm *gemm, const struct sl_narrow *b, float *scratch);
void KERNEL(block_gemm)(const sl_gemm *gemm, const struct sl_narrow *b, float *scratch);

extern const sl_kernels INTEGER_KERNEL(kernels);

#endif
