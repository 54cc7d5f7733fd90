/* What the fuzz targets share. Each is a function of bytes, run by libFuzzer or by replay.c. */
#ifndef SL_TESTS_FUZZ_TARGET_H
#define SL_TESTS_FUZZ_TARGET_H

#include <stdbool.h>
#include <stdint.h>

#include "sluice/status.h"

/* Returns 0 always. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Inputs that the target did not refuse. */
extern size_t accepted_inputs;

/* A promise of the product. To break it is a finding. */
#define REQUIRE(condition) ((condition) ? (void)0 : broken(#condition, __FILE__, __LINE__))
_Noreturn void broken(const char *condition, const char *file, int line);

/* Consumes a status. An error must have a message. */
bool succeeded(sl_status status);

/* The path of a file in memory with these contents, until the next call. */
const char *file_of(const uint8_t *bytes, size_t size);

/* Reads every byte, for the sanitizer to check. It also settles a target's choices. */
uint64_t digest(const void *bytes, size_t size);

/* A number below `count`; `state` may start as anything. */
uint64_t draw(uint64_t *state, uint64_t count);

#endif
