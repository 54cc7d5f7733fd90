/* A filed value is either a file of the user's, or a private one laid out as a .npy file. */
#include "formats/filed.h"

#include "base/os/disk.h"
#include "formats/identify.h"
#include "formats/npy.h"

typedef enum exposure {
    PRIVATE,   /* no other process can reach the file */
    CLAIMED,   /* one thread is giving it a name */
    REACHABLE, /* it has a name, and `watched` is how it should be */
} exposure;

typedef struct filed {
    sl_value value;
    sl_extent extent; /* owns the descriptor and the name */
    sl_file file;     /* borrows them */
    sl_encoding encoding;
    bool usable;               /* the extent holds the elements as operators take them */
    _Atomic exposure exposure; /* nothing else changes once the value is filled, but `watched` */
    sl_file watched;
} filed;

static filed *filed_of(const sl_value *value) {
    return SL_CONTAINER_OF(value, filed, value);
}

static void close_filed(sl_value *value) {
    sl_extent_close(&filed_of(value)->extent);
}

/* Its extent is zeroed, so it can be released at any time. */
static sl_status make_filed(const sl_encoding *encoding, filed **made) {
    SL_TRY(sl_allocate_zeroed(sl_system_allocator(), sizeof **made, (void *)made));
    (*made)->value = sl_value_over(&encoding->tensor, NULL);
    (*made)->value.close = close_filed;
    (*made)->encoding = *encoding;
    return SL_OK;
}

bool sl_value_is_filed(const sl_value *value) {
    return value->close != NULL;
}

sl_extent *sl_value_extent(const sl_value *value) {
    return sl_value_is_filed(value) && filed_of(value)->usable ? &filed_of(value)->extent : NULL;
}

sl_decoder sl_value_decoder(const sl_value *value) {
    return sl_decoder_make(&filed_of(value)->file, &filed_of(value)->encoding);
}

sl_status sl_value_load(const sl_value *value, void *dense) {
    sl_decoder decoder = sl_value_decoder(value);
    sl_status status = sl_decoder_read(&decoder, 0, sl_tensor_count(&value->tensor), dense);
    return status ? sl_file_blame(filed_of(value)->extent.name, status) : sl_value_verify(value);
}

sl_status sl_value_verify(const sl_value *value) {
    if (!sl_value_is_filed(value) || atomic_load(&filed_of(value)->exposure) != REACHABLE) {
        return SL_OK;
    }
    return sl_file_verify(&filed_of(value)->watched);
}

sl_status sl_value_adopt_file(const sl_file *file, const sl_encoding *encoding, sl_value **value) {
    filed *made = NULL;
    SL_TRY(make_filed(encoding, &made));
    sl_status status = sl_extent_set_name(&made->extent, "", file->path);
    if (status) {
        sl_value_release(&made->value);
        return status;
    }
    made->extent.descriptor = file->descriptor;
    made->extent.offset = encoding->data_at;
    made->extent.bytes = sl_tensor_bytes(&encoding->tensor);
    made->file = *file;
    made->file.path = made->extent.name;
    made->usable = sl_encoding_is_plain(encoding);
    made->watched = made->file;
    atomic_init(&made->exposure, REACHABLE);
    *value = &made->value;
    return SL_OK;
}

static sl_status start_file(filed *self, sl_spill *spill, const char *folder) {
    sl_npy_preamble preamble = sl_npy_make_preamble(&self->value.tensor);
    sl_extent *extent = &self->extent;
    uint64_t file_bytes = preamble.size + sl_tensor_bytes(&self->value.tensor);
    SL_TRY(sl_spill_create(spill, folder, file_bytes, extent));
    extent->bytes_written = NULL; /* the counter is the spill's, which may go first */
    SL_TRY(sl_extent_write(extent, 0, preamble.bytes, preamble.size));
    extent->offset = preamble.size;
    extent->bytes -= preamble.size;
    self->file = (sl_file){.path = extent->name,
                           .descriptor = extent->descriptor,
                           .stamp.size = file_bytes,
                           .state.direct = -1};
    self->encoding.data_at = preamble.size;
    self->usable = true;
    return SL_OK;
}

sl_status sl_value_create_filed(sl_spill *spill, const char *folder, const sl_tensor *tensor,
                                sl_value **value) {
    sl_encoding encoding = {.tensor = *tensor};
    sl_tensor_set_dense(&encoding.tensor);
    filed *made = NULL;
    SL_TRY(make_filed(&encoding, &made));
    sl_status status = start_file(made, spill, folder);
    if (status) {
        sl_value_release(&made->value);
        return status;
    }
    *value = &made->value;
    return SL_OK;
}

bool sl_value_publish(const sl_value *value, const char *path) {
    filed *self = filed_of(value);
    exposure expected = PRIVATE;
    if (!atomic_compare_exchange_strong(&self->exposure, &expected, CLAIMED)) {
        return false;
    }
    bool named = sl_os_give_name(self->extent.descriptor, path);
    self->watched = self->file;
    /* Without a stamp, the value is taken to have changed. */
    sl_status_release(sl_file_examine(&self->watched));
    atomic_store(&self->exposure, named ? REACHABLE : PRIVATE);
    return named;
}
