/* Reads the protobuf wire format from a file, never past the message that it is given. */
#ifndef SL_FORMATS_WIRE_H
#define SL_FORMATS_WIRE_H

#include "base/dtype.h"
#include "memory/file.h"

enum {
    SL_WIRE_WINDOW = 4096 /* one page: little of a weight is read along with the fields beside it */
};

/* Initialise as `(sl_wire){.file = file}`. One thread at a time. */
typedef struct sl_wire {
    const sl_file *file;
    uint64_t start; /* of the window in the file */
    size_t filled;
    uint64_t bytes_seen; /* decoded or copied, in all */
    unsigned char window[SL_WIRE_WINDOW];
} sl_wire;

/* Bytes of the file: a string, a packed array, or what remains of a message. */
typedef struct sl_range {
    uint64_t at, end;
} sl_range;

static inline uint64_t sl_range_size(sl_range range) {
    return range.end - range.at;
}

/* A field's key is its number and its encoding. As in protobuf's own readers, a field with an
 * unexpected encoding is an unknown one. */
#define SL_VARINT(number) ((number) << 3 | 0)
#define SL_FIXED64(number) ((number) << 3 | 1)
#define SL_BYTES(number) ((number) << 3 | 2)
#define SL_FIXED32(number) ((number) << 3 | 5)

typedef struct sl_field {
    uint32_t key;
    uint64_t value; /* of a varint, or the bits of a fixed-size field */
    sl_range range; /* of an SL_BYTES field, whose contents have not been read */
} sl_field;

/* Takes the first field off a message that is not empty. */
sl_status sl_wire_next(sl_wire *wire, sl_range *message, sl_field *field);

sl_status sl_wire_copy(sl_wire *wire, sl_range range, void *to);

/* Keeps a nested message that may appear once; `kept` starts zeroed. Protobuf would merge a second
 * into the first, which no writer relies on, so that is refused. */
sl_status sl_wire_keep_once(const sl_field *field, sl_range *kept);

/* The values of a repeated number field, whether packed, unpacked or split. */
typedef struct sl_numbers {
    uint32_t key;    /* of one unpacked value */
    sl_dtype dtype;  /* a value is stored as its low bytes; a bool, as 0 or 1 */
    void *items;     /* receives the first `capacity` values */
    size_t capacity; /* 0 only counts them */
    uint64_t count;  /* grows by the number of values found */
} sl_numbers;

/* Adds the values in one field, if it has the right number. */
sl_status sl_wire_add_numbers(sl_wire *wire, const sl_field *field, sl_numbers *numbers);

/* Adds those in all the fields of a message. */
sl_status sl_wire_gather_numbers(sl_wire *wire, sl_range message, sl_numbers *numbers);

#endif
