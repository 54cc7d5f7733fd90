/* Reads and makes the header of a .npy file, which is a Python dictionary literal. */
#include "formats/npy.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    MAGIC_BYTES = sizeof SL_NPY_MAGIC - 1,
    LENGTH_AT = MAGIC_BYTES + 2, /* after the major and minor version */
    LONGEST_HEADER = 10000,      /* NumPy's own limit; a plain array's takes about 100 */
    DATA_ALIGNMENT = 64
};

static const struct {
    const char *code;
    sl_dtype dtype;
} types[] = {
    {"f4", SL_FLOAT32}, {"f8", SL_FLOAT64}, {"f2", SL_FLOAT16}, {"b1", SL_BOOL},
    {"i1", SL_INT8},    {"i2", SL_INT16},   {"i4", SL_INT32},   {"i8", SL_INT64},
    {"u1", SL_UINT8},   {"u2", SL_UINT16},  {"u4", SL_UINT32},  {"u8", SL_UINT64},
};

typedef struct word {
    char text[32];
} word;

static sl_status malformed(void) {
    return sl_fail(SL_CODE_FORMAT, "has a damaged .npy header");
}

/* Steps past `token`, and any space before it, if that is what comes next. */
static bool accept(const char **text, const char *token) {
    *text += strspn(*text, " \t\r\n");
    bool found = strncmp(*text, token, strlen(token)) == 0;
    *text += found ? strlen(token) : 0;
    return found;
}

static bool parse_string(const char **text, word *string) {
    if (!accept(text, "'") && !accept(text, "\"")) {
        return false;
    }
    const char *end = strchr(*text, (*text)[-1]);
    if (!end || (size_t)(end - *text) >= sizeof string->text) {
        return false;
    }
    *string = (word){{0}};
    memcpy(string->text, *text, (size_t)(end - *text));
    *text = end + 1;
    return true;
}

static const char *describe_type(char letter) {
    switch (letter) {
    case 'O': return "Python objects";
    case 'c': return "complex numbers";
    case 'S':
    case 'U': return "strings";
    case 'M':
    case 'm': return "dates or times";
    default: return "elements of an unknown type";
    }
}

static sl_status parse_type(const char **text, sl_npy_header *found) {
    if (accept(text, "[")) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "holds a structured array; save one field of it as an array of numbers");
    }
    word type;
    if (!parse_string(text, &type)) {
        return malformed();
    }
    found->big_endian = type.text[0] == '>';
    const char *code = type.text + (type.text[0] && strchr("<>|=", type.text[0]));
    for (size_t i = 0; i < SL_COUNT_OF(types); i++) {
        if (strcmp(code, types[i].code) == 0) {
            found->tensor.dtype = types[i].dtype;
            return SL_OK;
        }
    }
    return sl_fail(SL_CODE_UNSUPPORTED, "holds %s ('%s'); save an array of real numbers or bools",
                   describe_type(code[0]), type.text);
}

static bool parse_shape(const char **text, sl_tensor *tensor) {
    tensor->rank = 0;
    for (bool more = accept(text, "("); more; more = accept(text, ",")) {
        if (accept(text, ")")) {
            return true;
        }
        const char *start = *text;
        int64_t size = 0;
        for (; **text >= '0' && **text <= '9'; ++*text) {
            if (!sl_checked_multiply(size, 10, &size) ||
                !sl_checked_add(size, **text - '0', &size)) {
                return false;
            }
        }
        if (*text == start) {
            return false;
        }
        accept(text, "L"); /* as Python 2 wrote them */
        if (tensor->rank++ < SL_MAX_RANK) {
            tensor->dims[tensor->rank - 1] = size;
        }
    }
    return tensor->rank > 0 && accept(text, ")");
}

/* Sets a bit in `seen` for the key. */
static sl_status parse_entry(const char **text, sl_npy_header *found, unsigned *seen) {
    word key;
    if (!parse_string(text, &key) || !accept(text, ":")) {
        return malformed();
    }
    if (strcmp(key.text, "descr") == 0) {
        *seen |= 1;
        return parse_type(text, found);
    }
    if (strcmp(key.text, "fortran_order") == 0) {
        *seen |= 2;
        found->fortran_order = accept(text, "True");
        return found->fortran_order || accept(text, "False") ? SL_OK : malformed();
    }
    *seen |= 4;
    return strcmp(key.text, "shape") == 0 && parse_shape(text, &found->tensor) ? SL_OK
                                                                               : malformed();
}

static sl_status parse_dictionary(const char *text, sl_npy_header *found) {
    unsigned seen = 0;
    bool closed = false;
    for (bool more = accept(&text, "{"); more && !closed;) {
        SL_TRY(parse_entry(&text, found, &seen));
        more = accept(&text, ",");
        closed = accept(&text, "}");
    }
    return closed && seen == 7 ? sl_tensor_check(&found->tensor) : malformed();
}

static sl_status parse_header(const sl_file *file, sl_npy_header *found) {
    unsigned char major = 0;
    SL_TRY(sl_file_read(file, MAGIC_BYTES, &major, 1));
    if (major < 1 || major > 3) {
        return sl_fail(SL_CODE_UNSUPPORTED, "is a .npy file of version %d; 1 to 3 are known",
                       major);
    }
    size_t width = major == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    uint32_t length = 0;
    SL_TRY(sl_file_read(file, LENGTH_AT, &length, width));
    char text[LONGEST_HEADER + 1];
    size_t kept = sl_size_min(length, LONGEST_HEADER);
    SL_TRY(sl_file_read(file, LENGTH_AT + width, text, kept));
    text[kept] = '\0';
    found->data_at = LENGTH_AT + width + length;
    sl_status status = parse_dictionary(text, found);
    if (sl_status_code(status) != SL_CODE_FORMAT || kept == length) {
        return status;
    }
    sl_status_release(status);
    return sl_fail(SL_CODE_FORMAT, "has a .npy header past the limit of %d bytes", LONGEST_HEADER);
}

sl_status sl_npy_read_header(const sl_file *file, sl_npy_header *found) {
    *found = (sl_npy_header){0};
    SL_TRY(parse_header(file, found));
    uint64_t end = found->data_at + sl_tensor_bytes(&found->tensor);
    if (end > file->stamp.size) {
        return sl_fail(SL_CODE_FORMAT,
                       "is truncated: it has %" PRIu64 " bytes, and %s needs %" PRIu64,
                       file->stamp.size, sl_tensor_text(&found->tensor).text, end);
    }
    return SL_OK;
}

static const char *code_of(sl_dtype dtype) {
    for (size_t i = 0; i < SL_COUNT_OF(types); i++) {
        if (types[i].dtype == dtype) {
            return types[i].code;
        }
    }
    return NULL;
}

sl_npy_preamble sl_npy_make_preamble(const sl_tensor *tensor) {
    const char *code = code_of(tensor->dtype);
    if (!code) {
        return (sl_npy_preamble){0};
    }
    sl_npy_preamble made = {.bytes = SL_NPY_MAGIC "\x01"};
    size_t start = LENGTH_AT + sizeof(uint16_t);
    size_t at = start;
    at += (size_t)snprintf(made.bytes + at, sizeof made.bytes - at,
                           "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                           sl_dtype_bytes(tensor->dtype) == 1 ? '|' : '<', code);
    for (int axis = 0; axis < tensor->rank; axis++) {
        at += (size_t)snprintf(made.bytes + at, sizeof made.bytes - at, "%s%" PRId64,
                               axis ? ", " : "", tensor->dims[axis]);
    }
    at += (size_t)snprintf(made.bytes + at, sizeof made.bytes - at, "%s), }",
                           tensor->rank == 1 ? "," : "");
    made.size = sl_round_up(at + 1, DATA_ALIGNMENT);
    memset(made.bytes + at, ' ', made.size - at);
    made.bytes[made.size - 1] = '\n';
    uint16_t length = (uint16_t)(made.size - start);
    memcpy(made.bytes + LENGTH_AT, &length, sizeof length);
    return made;
}
