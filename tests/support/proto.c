/* Writes protobuf fields, with nothing in common with the library's reader. */
#include "support/proto.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/check.h"

void proto_raw(proto *out, const void *bytes, size_t size) {
    if (out->size + size >= out->capacity) {
        out->capacity = 2 * (out->size + size) + 1;
        unsigned char *grown = realloc(out->bytes, out->capacity);
        if (!grown) {
            abort();
        }
        out->bytes = grown;
    }
    memcpy(out->bytes + out->size, bytes, size);
    out->size += size;
}

void proto_varint(proto *out, uint64_t value) {
    do {
        unsigned char byte = (unsigned char)(value % 128 + (value >= 128 ? 128 : 0));
        proto_raw(out, &byte, 1);
        value /= 128;
    } while (value);
}

void proto_int(proto *out, unsigned number, int64_t value) {
    proto_varint(out, number * UINT64_C(8));
    proto_varint(out, (uint64_t)value);
}

void proto_float(proto *out, unsigned number, float value) {
    proto_varint(out, number * UINT64_C(8) + 5);
    proto_raw(out, &value, sizeof value);
}

void proto_bytes(proto *out, unsigned number, const void *bytes, size_t size) {
    proto_varint(out, number * UINT64_C(8) + 2);
    proto_varint(out, size);
    proto_raw(out, bytes, size);
}

void proto_string(proto *out, unsigned number, const char *text) {
    proto_bytes(out, number, text, strlen(text));
}

void proto_begin(proto *out, unsigned number) {
    assert_true(out->depth < sizeof out->open / sizeof out->open[0]);
    proto_varint(out, number * UINT64_C(8) + 2);
    out->open[out->depth++] = out->size;
}

void proto_end(proto *out) {
    size_t start = out->open[--out->depth];
    proto contents = {0};
    proto_raw(&contents, out->bytes + start, out->size - start);
    out->size = start;
    proto_varint(out, contents.size);
    proto_raw(out, contents.bytes, contents.size);
    proto_free(&contents);
}

void proto_free(proto *out) {
    free(out->bytes);
    *out = (proto){0};
}

temporary temporary_file(const void *bytes, size_t size) {
    temporary file;
    const char *folder = getenv("TMPDIR");
    (void)snprintf(file.path, sizeof file.path, "%s/sluice-test-XXXXXX", folder ? folder : "/tmp");
    int descriptor = mkstemp(file.path);
    if (descriptor < 0) {
        abort();
    }
    assert_int_equal(write(descriptor, bytes, size), size);
    assert_int_equal(close(descriptor), 0);
    return file;
}
