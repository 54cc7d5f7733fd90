/* Digests of values, and of the folder that scenarios save to. */
#ifndef SL_TESTS_DIGEST_H
#define SL_TESTS_DIGEST_H

#include <stddef.h>
#include <stdint.h>

#define SAVED_FOLDER "saved" /* in the current one */
#define SAVED_MODEL SAVED_FOLDER "/model.onnx"
#define SAVED_CHECKPOINT SAVED_FOLDER "/state.safetensors"

uint64_t digest_of(const void *bytes, size_t count);

/* Of every file's name and contents, but for the part of a data file's name that each save makes
 * up, which is left out of the model too. */
uint64_t digest_of_saved(void);

/* Leaves just a file of each of the two names in the folder, for a save to replace. */
void reset_saved(void);

#endif
