/* Sizes as people write them. */
#ifndef SL_BASE_SIZE_H
#define SL_BASE_SIZE_H

#include "base/tensor.h"
#include "sluice/runtime.h"

/* Such as "11.5 MiB". Rounded up, so that the text parses to at least `bytes`. */
sl_short_text sl_size_text(size_t bytes);

#endif
