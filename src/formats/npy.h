/* NumPy's .npy format. Errors do not name the file, which callers add. */
#ifndef SL_FORMATS_NPY_H
#define SL_FORMATS_NPY_H

#include "base/value.h"
#include "memory/file.h"

#define SL_NPY_MAGIC "\x93NUMPY"

/* Reads a file that begins with SL_NPY_MAGIC. Versions 1 to 3, in any byte or element order. */
sl_status sl_npy_read(const sl_file *file, sl_value **value);

sl_status sl_npy_write(const sl_value *value, const char *path);

#endif
