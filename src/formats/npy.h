/* NumPy's .npy format. Errors do not name the file, which callers add. */
#ifndef SL_FORMATS_NPY_H
#define SL_FORMATS_NPY_H

#include "base/tensor.h"
#include "memory/file.h"

#define SL_NPY_MAGIC "\x93NUMPY"

typedef struct sl_npy_header {
    sl_tensor tensor; /* checked; its strides are unset */
    bool big_endian, fortran_order;
    uint64_t data_at;
} sl_npy_header;

/* For a file that begins with SL_NPY_MAGIC, of version 1 to 3. Fails unless the file is long enough
 * for the elements. */
sl_status sl_npy_read_header(const sl_file *file, sl_npy_header *found);

/* What comes before a tensor's row-major elements. */
typedef struct sl_npy_preamble {
    char bytes[384]; /* the dictionary with SL_MAX_RANK numbers of 20 characters, and its padding */
    size_t size;     /* 0 if the format has no such element type */
} sl_npy_preamble;

sl_npy_preamble sl_npy_make_preamble(const sl_tensor *tensor);

#endif
