/* A tiny protobuf writer, and temporary files to put its output in. */
#ifndef SL_TESTS_PROTO_H
#define SL_TESTS_PROTO_H

#include <stddef.h>
#include <stdint.h>

/* Zero is an empty message. */
typedef struct proto {
    unsigned char *bytes;
    size_t size, capacity;
    size_t open[128]; /* where the contents of each unfinished nested message begin */
    size_t depth;
} proto;

void proto_raw(proto *out, const void *bytes, size_t size);
void proto_varint(proto *out, uint64_t value); /* without a key */

void proto_int(proto *out, unsigned number, int64_t value);
void proto_float(proto *out, unsigned number, float value);
void proto_bytes(proto *out, unsigned number, const void *bytes, size_t size);
void proto_string(proto *out, unsigned number, const char *text);

/* What is written between these is a nested message, or a packed array. */
void proto_begin(proto *out, unsigned number);
void proto_end(proto *out);

void proto_free(proto *out);

typedef struct temporary {
    char path[256];
} temporary;

/* A new file, which the caller removes. */
temporary temporary_file(const void *bytes, size_t size);

#endif
