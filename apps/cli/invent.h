/* Shapes and elements for the inputs that the command line does not give. */
#ifndef SLUICE_CLI_INVENT_H
#define SLUICE_CLI_INVENT_H

#include "session.h"

/* Adds each missing input as a shape with no elements, and reopens the session with room for them.
 * A free dimension comes from --dim, else from a given input with a dimension of that name. Failing
 * both it is 1, with a note, if `guess`; if not, `complete` is set false and the input left out. */
outcome invent_shapes(session *self, bool guess, bool *complete);

/* Makes the value for one of those shapes. `state` starts at zero and goes from one input to the
 * next, so the elements are the same every time. */
outcome invent_elements(const session *self, const sl_input *shape, bool in_file, uint64_t *state,
                        sl_value **value);

#endif
