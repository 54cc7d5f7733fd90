/* Values in host memory: what a model takes and gives. */
#ifndef SLUICE_VALUE_H
#define SLUICE_VALUE_H

#include <stdbool.h>
#include <stdint.h>

#include "sluice/status.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SL_MAX_RANK = 8,
    SL_LARGE_VALUE = 1 << 20 /* bytes; sl_value_open leaves a larger value in its file */
};

/* Element types, numbered as in ONNX. In memory, an element of under 8 bits takes a whole byte: it
 * is the low bits, and the others are ignored. Only ONNX's files hold such elements packed. */
typedef enum sl_dtype {
    SL_DTYPE_NONE = 0,
    SL_FLOAT32 = 1,
    SL_UINT8 = 2,
    SL_INT8 = 3,
    SL_UINT16 = 4,
    SL_INT16 = 5,
    SL_INT32 = 6,
    SL_INT64 = 7,
    SL_STRING = 8,
    SL_BOOL = 9,
    SL_FLOAT16 = 10,
    SL_FLOAT64 = 11,
    SL_UINT32 = 12,
    SL_UINT64 = 13,
    SL_BFLOAT16 = 16,
    SL_FLOAT8_E4M3FN = 17,
    SL_FLOAT8_E4M3FNUZ = 18,
    SL_FLOAT8_E5M2 = 19,
    SL_FLOAT8_E5M2FNUZ = 20,
    SL_UINT4 = 21,
    SL_INT4 = 22,
    SL_FLOAT4_E2M1 = 23,
    SL_FLOAT8_E8M0 = 24,
    SL_UINT2 = 25,
    SL_INT2 = 26,
    SL_FLOAT6_E2M3 = 27,
    SL_FLOAT6_E3M2 = 28
} sl_dtype;

/* NumPy's or ml_dtypes' name for the type, such as "float32". Static; "unknown" for other numbers.
 */
SL_API const char *sl_dtype_name(sl_dtype dtype);

/* The size of one element in memory; 0 where there is no fixed size. */
SL_API size_t sl_dtype_bytes(sl_dtype dtype);

/* Of a tensor. An optional one that is left out has the type SL_DTYPE_NONE. */
typedef struct sl_shape {
    sl_dtype dtype;
    int rank;
    int64_t dims[SL_MAX_RANK];
} sl_shape;

typedef enum sl_kind {
    SL_KIND_TENSOR = 0,
    SL_KIND_SEQUENCE = 1,
    SL_KIND_NONE = 2, /* an optional with nothing in it; one with something is just that thing */
    SL_KIND_OTHER = 3 /* of a port: a map, a sparse tensor or a nested sequence */
} sl_kind;

/* A value belongs to no Runtime and may outlive all of them. Any thread may read it. */
typedef struct sl_value sl_value;

/* Makes a zeroed, row-major tensor that owns its elements. */
SL_API sl_status sl_value_create(sl_dtype dtype, int rank, const int64_t *dims, sl_value **value);

/* Makes a tensor over the caller's memory, which must outlive it. `byte_strides` may be
 * negative, zero or unaligned; NULL means row-major. With `data` NULL the value is only a shape,
 * which is enough for sl_model_minimum_memory. */
SL_API sl_status sl_value_wrap(sl_dtype dtype, int rank, const int64_t *dims,
                               const int64_t *byte_strides, void *data, sl_value **value);

/* Makes a sequence of tensors of type `dtype`, and takes them over unless it fails. */
SL_API sl_status sl_value_create_sequence(sl_dtype dtype, sl_value *const *items, size_t count,
                                          sl_value **value);

/* A sequence's item, borrowed from it; NULL past its end. sl_value_count gives its length. */
SL_API const sl_value *sl_value_item(const sl_value *value, size_t index);

/* Gives a value's next `count` elements, in row-major order. */
typedef void sl_value_filler(void *context, size_t count, void *elements);

/* Makes a tensor in a private file in `folder`, or with NULL in a temporary folder on a disk. It
 * takes no memory: `fill` is called on this thread for one small piece after another. */
SL_API sl_status sl_value_create_in_file(sl_dtype dtype, int rank, const int64_t *dims,
                                         const char *folder, sl_value_filler *fill, void *context,
                                         sl_value **value);

/* Reads a NumPy .npy file or an ONNX TensorProto (.pb), told apart by content. The result is
 * row-major, in this machine's byte order. */
SL_API sl_status sl_value_read(const char *path, sl_value **value);

/* As sl_value_read, but a value of more than SL_LARGE_VALUE bytes stays in its file and takes no
 * memory. If the file is written to after that, reading the value is an error. */
SL_API sl_status sl_value_open(const char *path, sl_value **value);

/* Whether a value is in a file from which a run can read any part as it needs it. Of one that is
 * big-endian, in Fortran order, boolean or made of varints, a run takes a whole copy in memory. */
SL_API bool sl_value_can_stream(const sl_value *value);

/* Copies a value, a small piece at a time, to a private file that can stream. `folder` is as for
 * sl_value_create_in_file. */
SL_API sl_status sl_value_copy_to_file(const sl_value *value, const char *folder, sl_value **copy);

/* Writes a tensor as a .npy file. A file at `path` passes on its permissions, or on failure is left
 * as it was. An output that a run left in a file is moved to `path` if it can be, and is then as if
 * opened from there. */
SL_API sl_status sl_value_write(const sl_value *value, const char *path);

SL_API sl_kind sl_value_kind(const sl_value *value);
SL_API sl_dtype sl_value_dtype(const sl_value *value);
SL_API int sl_value_rank(const sl_value *value);
SL_API const int64_t *sl_value_dims(const sl_value *value); /* borrowed from the value */
SL_API size_t sl_value_count(const sl_value *value);        /* elements */

/* The first element; NULL if the value is in a file. Values that Sluice made are row-major and
 * aligned. */
SL_API void *sl_value_data(const sl_value *value);

/* Copies `count` elements, from number `first` in row-major order, wherever the value keeps them.
 * A .pb file of varints is decoded from its start each time. */
SL_API sl_status sl_value_get(const sl_value *value, size_t first, size_t count, void *to);

SL_API void sl_value_release(sl_value *value);

#ifdef __cplusplus
}
#endif
#endif
