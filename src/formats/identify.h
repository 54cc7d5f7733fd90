/* Says what a file is when it is not what was wanted. */
#ifndef SL_FORMATS_IDENTIFY_H
#define SL_FORMATS_IDENTIFY_H

#include "memory/file.h"

typedef struct sl_file_kind {
    const char *name;   /* completes "is ...": "a Git LFS pointer" */
    const char *advice; /* how to get the file that was wanted */
    bool for_any_use;   /* otherwise the advice is only how to get a model */
} sl_file_kind;

/* Goes by the first bytes. NULL if they are of no kind that we know, or cannot be read. */
const sl_file_kind *sl_file_identify(const sl_file *file);

/* Whether it is what a failed download leaves: a Git LFS pointer or a web page. Unlike the short
 * signatures of other kinds, these cannot be mistaken for raw elements. */
bool sl_file_kind_is_stand_in(const sl_file_kind *kind);

#endif
