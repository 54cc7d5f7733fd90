/* The protocol's names for element types. */
#ifndef SLUICE_SERVER_DATATYPES_H
#define SLUICE_SERVER_DATATYPES_H

#include "sluice/value.h"

/* Such as "FP32"; NULL for a type that cannot be served. */
const char *datatype_name(sl_dtype dtype);

/* SL_DTYPE_NONE for any other text. */
sl_dtype datatype_named(const char *name);

#endif
