/* Stands in for libcuda, cuBLAS and cuDNN, to test the host's side of the CUDA plug-in with no GPU.
 *
 * Copies, products and convolutions are computed, on a thread that lags behind the caller. Kernels
 * are compiled by the real NVRTC, and never run. A call that breaks one of the rules in NVIDIA's
 * documentation ends the process. */
#ifndef TESTS_MOCK_CUDA_MOCK_H
#define TESTS_MOCK_CUDA_MOCK_H

#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* For tests. A function that is made to fail gives `result` until that is set to zero. The name
 * "work" loses the device when the stream comes to its next piece of work. */
void mock_fail(const char *function, unsigned result);
long mock_count(const char *function); /* of its calls */

/* Counts a call, checks that this thread may make it, and gives what it is to fail with. */
unsigned mock_enter(const char *function, bool needs_context);

#define REQUIRE(condition) \
    ((condition) ? (void)0 \
                 : ((void)fputs("mock CUDA: broken rule: " #condition "\n", stderr), abort()))

#define ENTER()                                        \
    do {                                               \
        unsigned failure = mock_enter(__func__, true); \
        if (failure) {                                 \
            return failure;                            \
        }                                              \
    } while (0)

/* Where the host keeps the contents of a device's address, which it could not read through. */
void *mock_memory(const void *address);

/* Copies `bytes` of `data`, and has the stream, or the graph that it is capturing, call `run`. */
void mock_queue(CUstream stream, void (*run)(const void *data), const void *data, size_t bytes);

#endif
