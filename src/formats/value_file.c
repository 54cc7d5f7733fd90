/* The public calls that read a value from a file, make or write it in one, and copy from it. */
#include "base/os_disk.h"
#include "formats/filed.h"
#include "formats/identify.h"
#include "formats/npy.h"

/* Long enough to be worth a system call, and small beside any memory limit. */
#define PIECE_BYTES (64 * SL_KIB)

/* May set `value` even if it fails. */
static sl_status read_whole(const sl_file *file, const sl_encoding *encoding, sl_value **value) {
    SL_TRY(sl_value_allocate(&encoding->tensor, value));
    sl_decoder decoder = sl_decoder_make(file, encoding);
    SL_TRY(sl_decoder_read(&decoder, 0, sl_tensor_count(&encoding->tensor), (*value)->data));
    return sl_file_verify(file);
}

/* A value of more than `most_bytes` stays in its file. */
static sl_status open_value(const char *path, size_t most_bytes, sl_value **value) {
    if (!path || !value) {
        return sl_fail(SL_CODE_ARGUMENT, "reading a value needs a path and a place for the result");
    }
    sl_file file;
    SL_TRY(sl_file_open(&file, path, NULL));
    sl_encoding encoding;
    sl_value *made = NULL;
    sl_status status = sl_encoding_find(&file, &encoding);
    if (!status) {
        status = sl_tensor_bytes(&encoding.tensor) > most_bytes
                     ? sl_value_adopt_file(&file, &encoding, &made)
                     : read_whole(&file, &encoding, &made);
    }
    if (!made || !sl_value_is_filed(made)) {
        sl_file_close(&file);
    }
    if (status) {
        sl_value_release(made);
        return sl_file_blame(path, status);
    }
    *value = made;
    return SL_OK;
}

sl_status sl_value_read(const char *path, sl_value **value) {
    return open_value(path, SIZE_MAX, value);
}

sl_status sl_value_open(const char *path, sl_value **value) {
    return open_value(path, SL_LARGE_VALUE, value);
}

/* Runs of any value's elements, in rising order. */
typedef struct source {
    const sl_value *value;
    sl_decoder decoder;    /* for a filed value */
    sl_value_filler *fill; /* for one that is being made */
    void *context;
} source;

static source source_of(const sl_value *value) {
    return sl_value_is_filed(value) ? (source){value, .decoder = sl_value_decoder(value)}
                                    : (source){.value = value};
}

static sl_status take_run(source *from, size_t first, size_t count, void *to) {
    if (from->fill) {
        from->fill(from->context, count, to);
        return SL_OK;
    }
    if (!sl_value_is_filed(from->value)) {
        sl_value_gather_run(from->value, (int64_t)first, (int64_t)count, to);
        return SL_OK;
    }
    sl_status status = sl_decoder_read(&from->decoder, (int64_t)first, (int64_t)count, to);
    return status ? sl_file_blame(from->decoder.wire.file->path, status)
                  : sl_value_verify(from->value);
}

sl_status sl_value_get(const sl_value *value, size_t first, size_t count, void *to) {
    if (!value || (count && !to)) {
        return sl_fail(SL_CODE_ARGUMENT, "copying elements needs a value and a place for them");
    }
    if (!value->data && !sl_value_is_filed(value)) {
        return sl_fail(SL_CODE_ARGUMENT, "the value is only a shape, with no elements to copy");
    }
    if (first > sl_value_count(value) || count > sl_value_count(value) - first) {
        return sl_fail(SL_CODE_ARGUMENT, "%zu elements from number %zu do not lie within %s", count,
                       first, sl_tensor_text(&value->tensor).text);
    }
    source from = source_of(value);
    return count ? take_run(&from, first, count, to) : SL_OK;
}

/* Goes through a small buffer, so that no second copy is needed. */
static sl_status write_in_pieces(source *from, sl_extent *to) {
    void *piece = NULL;
    SL_TRY(sl_allocate(sl_system_allocator(), PIECE_BYTES, (void *)&piece));
    size_t size = sl_dtype_bytes(from->value->tensor.dtype);
    sl_status status = SL_OK;
    for (uint64_t at = 0; !status && at < to->bytes; at += PIECE_BYTES) {
        size_t bytes = sl_size_min(to->bytes - at, PIECE_BYTES);
        status = take_run(from, at / size, bytes / size, piece);
        status = status ? status : sl_extent_write(to, at, piece, bytes);
    }
    sl_release(sl_system_allocator(), piece, PIECE_BYTES);
    return status;
}

sl_status sl_value_create_in_file(sl_dtype dtype, int rank, const int64_t *dims, const char *folder,
                                  sl_value_filler *fill, void *context, sl_value **value) {
    if (!value || !fill || (rank > 0 && !dims)) {
        return sl_fail(SL_CODE_ARGUMENT, "a value in a file needs its dimensions, a function to "
                                         "fill it and a place for the result");
    }
    sl_tensor tensor;
    SL_TRY(sl_tensor_make(dtype, rank, dims, &tensor));
    sl_spill spill;
    SL_TRY(sl_spill_init(&spill, folder, false));
    sl_value *made = NULL;
    sl_status status = sl_value_create_filed(&spill, NULL, &tensor, &made);
    sl_spill_destroy(&spill);
    SL_TRY(status);
    status =
        write_in_pieces(&(source){made, .fill = fill, .context = context}, sl_value_extent(made));
    if (status) {
        sl_value_release(made);
        return status;
    }
    *value = made;
    return SL_OK;
}

static sl_status fill_draft(const sl_file_draft *draft, const sl_npy_preamble *preamble,
                            const sl_value *value) {
    sl_extent elements = {.descriptor = draft->descriptor,
                          .offset = preamble->size,
                          .bytes = sl_tensor_bytes(&value->tensor),
                          .name = (char *)draft->path}; /* only lent: this is never closed */
    SL_TRY(sl_os_reserve(draft->descriptor, elements.offset + elements.bytes));
    SL_TRY(sl_os_write_at(draft->descriptor, 0, preamble->bytes, preamble->size));
    source from = source_of(value);
    return value->data && sl_value_is_dense(value)
               ? sl_extent_write(&elements, 0, value->data, elements.bytes)
               : write_in_pieces(&from, &elements);
}

static sl_status write_npy(const sl_value *value, const char *path) {
    sl_npy_preamble preamble = sl_npy_make_preamble(&value->tensor);
    if (!preamble.size) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the .npy format has no %s type",
                       sl_dtype_name(value->tensor.dtype));
    }
    if (sl_value_is_filed(value) && sl_value_publish(value, path)) {
        return SL_OK;
    }
    sl_file_draft draft;
    SL_TRY(sl_os_begin_draft(path, &draft));
    return sl_os_end_draft(&draft, fill_draft(&draft, &preamble, value));
}

sl_status sl_value_write(const sl_value *value, const char *path) {
    if (!value || !path) {
        return sl_fail(SL_CODE_ARGUMENT, "writing a value needs the value and a path");
    }
    if (!value->data && !sl_value_is_filed(value)) {
        return sl_fail(SL_CODE_ARGUMENT, "%s: the value is only a shape, with no elements to write",
                       path);
    }
    return sl_file_blame(path, write_npy(value, path));
}
