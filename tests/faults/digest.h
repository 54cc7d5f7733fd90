/* Digests of values, and of the folder that scenarios save to. */
#ifndef SL_TESTS_DIGEST_H
#define SL_TESTS_DIGEST_H

#include <stddef.h>
#include <stdint.h>

#define SAVED_FOLDER "saved" /* in the current one */
#define SAVED_MODEL SAVED_FOLDER "/model.onnx"
#define SAVED_CHECKPOINT SAVED_FOLDER "/state.safetensors"

uint64_t digest_of(const void *bytes, size_t count);

typedef struct saved_files {
    /* Of the checkpoint, the model and the data that it names, but not of that name, which each
     * save makes up. */
    uint64_t digest;
    size_t unused; /* how many other files there are */
} saved_files;

saved_files survey_saved(void);

/* Leaves just a file of each of the two names in the folder, for a save to replace. */
void reset_saved(void);

#endif
