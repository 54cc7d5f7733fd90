/* The public calls that read a value from a file, make or write it in one, and copy from it. */
#include <string.h>

#include "base/os/disk.h"
#include "base/walk.h"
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

/* Takes over the result of decoding a part of a filed value. */
static sl_status check_decoded(const source *from, sl_status status) {
    return status ? sl_file_blame(from->decoder.wire.file->path, status)
                  : sl_value_verify(from->value);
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
    return check_decoded(from, sl_decoder_read(&from->decoder, (int64_t)first, (int64_t)count, to));
}

static sl_status check_has_elements(const sl_value *value) {
    SL_TRY(sl_value_require_tensor(value));
    return value->data || sl_value_is_filed(value)
               ? SL_OK
               : sl_fail(SL_CODE_ARGUMENT, "the value is only a shape, with no elements to copy");
}

sl_status sl_value_get(const sl_value *value, size_t first, size_t count, void *to) {
    if (!value || (count && !to)) {
        return sl_fail(SL_CODE_ARGUMENT, "copying elements needs a value and a place for them");
    }
    SL_TRY(check_has_elements(value));
    if (first > sl_value_count(value) || count > sl_value_count(value) - first) {
        return sl_fail(SL_CODE_ARGUMENT, "%zu elements from number %zu do not lie within %s", count,
                       first, sl_tensor_text(&value->tensor).text);
    }
    source from = source_of(value);
    return count ? take_run(&from, first, count, to) : SL_OK;
}

static sl_status copy_runs(source *from, sl_extent *to, void *piece) {
    size_t size = sl_dtype_bytes(from->value->tensor.dtype);
    for (uint64_t at = 0; at < to->bytes; at += PIECE_BYTES) {
        size_t bytes = sl_size_min(to->bytes - at, PIECE_BYTES);
        SL_TRY(take_run(from, at / size, bytes / size, piece));
        SL_TRY(sl_extent_write(to, at, piece, bytes));
    }
    return SL_OK;
}

/* A piece's worth that grows from the first axes and the last in turn, so that it has long runs
 * both in Fortran order and in row-major order. */
static sl_tensor choose_tile(const sl_tensor *tensor) {
    sl_tensor tile = *tensor;
    for (int axis = 0; axis < tile.rank; axis++) {
        tile.dims[axis] = 1;
    }
    int ends[] = {0, tile.rank - 1};
    for (int turn = 0; ends[0] <= ends[1] && 2 * sl_tensor_bytes(&tile) <= PIECE_BYTES; turn ^= 1) {
        int axis = ends[turn];
        tile.dims[axis] = sl_min(2 * tile.dims[axis], tensor->dims[axis]);
        if (tile.dims[axis] == tensor->dims[axis]) {
            ends[turn] += turn ? -1 : 1;
        }
    }
    return tile;
}

static sl_status copy_box(source *from, const sl_region *box, sl_extent *to, char *piece) {
    const sl_tensor *tensor = &from->value->tensor;
    sl_tensor layout = *tensor;
    memcpy(layout.dims, box->count, sizeof layout.dims);
    sl_tensor_set_dense(&layout);
    memcpy(layout.dims, tensor->dims, sizeof layout.dims);
    SL_TRY(check_decoded(from, sl_decoder_read_box(&from->decoder, box, &layout, piece)));

    size_t size = sl_dtype_bytes(tensor->dtype);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, box, &tensor, 1); more; more = sl_walk_next(&walk)) {
        int64_t run = walk.step[0] == 1 ? walk.length : 1;
        for (int64_t i = 0; i < walk.length; i += run, piece += (size_t)run * size) {
            uint64_t at = (uint64_t)(walk.offset[0] + i * walk.step[0]) * size;
            SL_TRY(sl_extent_write(to, at, piece, (size_t)run * size));
        }
    }
    return SL_OK;
}

/* For Fortran order, where a row-major run would take a system call for each element. */
static sl_status copy_tiles(source *from, sl_extent *to, void *piece) {
    const sl_tensor *tensor = &from->value->tensor;
    sl_tensor tile = choose_tile(tensor);
    sl_region box = {0};
    for (int axis = 0; axis >= 0;) {
        for (int each = 0; each < tile.rank; each++) {
            box.count[each] = sl_min(tile.dims[each], tensor->dims[each] - box.start[each]);
        }
        SL_TRY(copy_box(from, &box, to, piece));
        axis = tile.rank - 1;
        while (axis >= 0 && (box.start[axis] += tile.dims[axis]) >= tensor->dims[axis]) {
            box.start[axis--] = 0;
        }
    }
    return SL_OK;
}

/* Goes through a small buffer, so that no second copy is needed. */
static sl_status write_in_pieces(source *from, sl_extent *to) {
    void *piece = NULL;
    SL_TRY(sl_allocate(sl_system_allocator(), PIECE_BYTES, (void *)&piece));
    bool transposes = from->decoder.encoding && from->decoder.encoding->fortran_order;
    sl_status status = transposes ? copy_tiles(from, to, piece) : copy_runs(from, to, piece);
    sl_release(sl_system_allocator(), piece, PIECE_BYTES);
    return status;
}

/* A `from` with no value fills the new one. */
static sl_status make_in_file(const sl_tensor *tensor, const char *folder, source from,
                              sl_value **value) {
    sl_spill spill;
    SL_TRY(sl_spill_init(&spill, folder, false));
    sl_value *made = NULL;
    sl_status status = sl_value_create_filed(&spill, NULL, tensor, &made);
    sl_spill_destroy(&spill);
    SL_TRY(status);
    from.value = from.value ? from.value : made;
    status = write_in_pieces(&from, sl_value_extent(made));
    if (status) {
        sl_value_release(made);
        return status;
    }
    *value = made;
    return SL_OK;
}

sl_status sl_value_create_in_file(sl_dtype dtype, int rank, const int64_t *dims, const char *folder,
                                  sl_value_filler *fill, void *context, sl_value **value) {
    if (!value || !fill || (rank > 0 && !dims)) {
        return sl_fail(SL_CODE_ARGUMENT, "a value in a file needs its dimensions, a function to "
                                         "fill it and a place for the result");
    }
    sl_tensor tensor;
    SL_TRY(sl_tensor_make(dtype, rank, dims, &tensor));
    return make_in_file(&tensor, folder, (source){.fill = fill, .context = context}, value);
}

bool sl_value_can_stream(const sl_value *value) {
    return sl_value_extent(value) != NULL;
}

sl_status sl_value_copy_to_file(const sl_value *value, const char *folder, sl_value **copy) {
    if (!value || !copy) {
        return sl_fail(SL_CODE_ARGUMENT, "copying a value needs it and a place for the result");
    }
    SL_TRY(check_has_elements(value));
    return make_in_file(&value->tensor, folder, source_of(value), copy);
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
    SL_TRY(sl_status_within(sl_value_require_tensor(value), "%s", path));
    if (!value->data && !sl_value_is_filed(value)) {
        return sl_fail(SL_CODE_ARGUMENT, "%s: the value is only a shape, with no elements to write",
                       path);
    }
    return sl_file_blame(path, write_npy(value, path));
}
