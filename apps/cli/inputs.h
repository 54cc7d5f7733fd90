/* A session's inputs, and whether each is in memory or in a file. */
#ifndef SLUICE_CLI_INPUTS_H
#define SLUICE_CLI_INPUTS_H

#include "session.h"

/* Opens the inputs that the command line gives. Large ones stay in their files. Once the others
 * come to more than `room`, a refusal is certain, and only their shapes are kept.
 * A picture or a literal gets a stand-in, until convert_inputs. */
outcome inputs_open(session *self, size_t room);
void inputs_release(session *self);

/* NULL if none of the first `among` has that name. */
const sl_value *inputs_find(const session *self, size_t among, const char *name);

/* Takes over `value`, also on failure. Call session_reopen before giving it any memory. */
outcome inputs_add(session *self, const char *name, sl_value *value);

/* Takes over `value`, which may be NULL, and releases the input's old one. */
void input_replace(sl_input *input, sl_value *value);

size_t bytes_of(const sl_value *value);
bool is_large(const sl_value *value);

/* What the Runtime must set aside for them. It depends on shapes alone, so that `inspect` arrives
 * at the same figure as `run`. */
size_t inputs_held_bytes(const session *self);

/* Whether an input is large, and neither in memory nor in a file that can stream. */
bool input_is_unplaced(const sl_value *value);

/* Makes every input ready to run on, or refuses if the limit is found to be too small. */
outcome inputs_place(session *self);

/* A value with the type and dimensions of `value`, and no elements. */
sl_status make_shape(const sl_value *value, sl_value **shape);

/* A value like `shape`, in memory or in the spill folder, whose elements come from `fill`. */
outcome make_filled(const session *self, const sl_value *shape, bool in_file, sl_value_filler *fill,
                    void *context, sl_value **value);

/* Fails, saying why, unless a file can be made in the spill folder. */
sl_status check_spill_folder(const command_line *line);
bool can_spill(const command_line *line);

static inline size_t add_sizes(size_t a, size_t b) {
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

#endif
