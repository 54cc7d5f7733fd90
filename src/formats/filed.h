/* Values whose elements are in a file. Their `data` is NULL. Any thread. */
#ifndef SL_FORMATS_FILED_H
#define SL_FORMATS_FILED_H

#include "base/value.h"
#include "formats/encoding.h"
#include "memory/spill.h"

bool sl_value_is_filed(const sl_value *value);

/* Where a filed value's elements lie, if they are row-major and as operators take them; else NULL.
 * It lasts as long as the value. */
sl_extent *sl_value_extent(const sl_value *value);

/* Reads all of a filed value, however it is stored, into a row-major array. */
sl_status sl_value_load(const sl_value *value, void *dense);

/* Fails if the file of an opened value has been written to since. Other values pass. */
sl_status sl_value_verify(const sl_value *value);

/* A value in a new private file, to be filled through its extent. `folder` is as for
 * sl_spill_create. It may outlive `spill`. */
sl_status sl_value_create_filed(sl_spill *spill, const char *folder, const sl_tensor *tensor,
                                sl_value **value);

/* The rest is for the public calls in value_file.c. */

/* A value that stays in an open file, which it takes over unless this fails. */
sl_status sl_value_adopt_file(const sl_file *file, const sl_encoding *encoding, sl_value **value);

/* A decoder of a filed value, which must outlive it. */
sl_decoder sl_value_decoder(const sl_value *value);

/* Turns the private file of a value into the .npy file `path`, if that can be done without copying
 * it. It succeeds at most once for a value. */
bool sl_value_publish(const sl_value *value, const char *path);

#endif
