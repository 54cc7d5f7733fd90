/* Shapes and elements for the inputs that the command line does not give. */
#ifndef SLUICE_CLI_INVENT_H
#define SLUICE_CLI_INVENT_H

#include "session.h"

/* Adds each missing input as a shape with no elements, and reopens the session with room for them.
 * A free dimension comes from --dim, else from a given input with a dimension of that name. Failing
 * both it is 1, with a note, if `guess`; if not, `complete` is set false and the input left out. */
outcome invent_shapes(session *self, bool guess, bool *complete);

/* Gives those inputs elements, the same ones every time. */
outcome invent_elements(session *self);

#endif
