/* Turns tensors into constants: small ones are read, and the rest are only located. */
#include "formats/onnx/reader.h"

enum {
    SPARSE_VALUES = 1 /* SparseTensorProto's field */
};

static void locate(sl_constant *constant, const sl_file *file, uint64_t offset,
                   uint64_t varint_bytes) {
    constant->file = file;
    constant->offset = offset;
    constant->varint_bytes = varint_bytes;
    if (constant->tensor.dtype == SL_BOOL) { /* converting from an integer gives 0 or 1 */
        constant->stored = varint_bytes ? SL_INT64 : SL_UINT8;
    }
}

static sl_status place_external(sl_onnx_reader *reader, const sl_tensor_proto *proto,
                                sl_constant *constant) {
    size_t bytes = sl_tensor_bytes(&constant->tensor);
    size_t stored_bytes = sl_tensor_packed_bytes(&constant->tensor);
    sl_external external;
    SL_TRY(sl_onnx_find_external(reader, proto->message, stored_bytes, &external));
    if (bytes > SL_SMALL_CONSTANT) {
        locate(constant, external.file, external.offset, 0);
        return SL_OK;
    }
    void *data = NULL;
    SL_TRY(sl_arena_allocate(reader->arena, 1, bytes, (void *)&data));
    SL_TRY(sl_file_read(external.file, external.offset, data, stored_bytes));
    sl_settle_raw_data(&constant->tensor, data);
    constant->data = data;
    return SL_OK;
}

/* Elements scattered over several fields are not a range, so they are read whatever their size. */
static sl_status place_inline(sl_onnx_reader *reader, const sl_tensor_proto *proto,
                              sl_constant *constant) {
    size_t bytes = sl_tensor_bytes(&constant->tensor);
    SL_TRY(sl_tensor_proto_check_size(proto));
    if (bytes > SL_SMALL_CONSTANT && proto->contiguous) {
        locate(constant, reader->wire.file, proto->range.at,
               sl_tensor_proto_has_varints(proto) ? proto->bytes : 0);
        return SL_OK;
    }
    void *data = NULL;
    SL_TRY(sl_arena_allocate(reader->arena, 1, bytes, (void *)&data));
    constant->data = data;
    return sl_tensor_proto_read(&reader->wire, proto, data);
}

static sl_status weigh_placeholder(sl_onnx_reader *reader, const sl_tensor_proto *proto) {
    sl_external external = {0};
    if (proto->external) {
        SL_TRY(sl_onnx_find_external(reader, proto->message, 0, &external));
    }
    reader->outermost->weight_bytes += proto->bytes + external.length;
    return SL_OK;
}

static sl_status begin_constant(sl_onnx_reader *reader, sl_range message, sl_range *name,
                                sl_tensor_proto *proto, sl_constant **constant) {
    sl_status status = sl_tensor_proto_scan(&reader->wire, message, proto);
    *name = proto->name;
    SL_TRY(status);
    SL_TRY(SL_NEW(reader->arena, *constant, 1));
    **constant = (sl_constant){.tensor = proto->tensor, .stored = proto->tensor.dtype};
    return SL_OK;
}

sl_status sl_onnx_read_tensor(sl_onnx_reader *reader, sl_range message, sl_range *name,
                              const sl_constant **constant) {
    sl_tensor_proto proto;
    sl_constant *made = NULL;
    SL_TRY(begin_constant(reader, message, name, &proto, &made));
    *constant = made;
    if (sl_dtype_bytes(proto.tensor.dtype) == 0 || proto.tensor.rank > SL_MAX_RANK) {
        return weigh_placeholder(reader, &proto);
    }
    SL_TRY(sl_tensor_check(&made->tensor));
    sl_tensor_set_dense(&made->tensor);
    reader->outermost->weight_bytes += sl_tensor_packed_bytes(&made->tensor);
    return proto.external ? place_external(reader, &proto, made)
                          : place_inline(reader, &proto, made);
}

sl_status sl_onnx_read_sparse_tensor(sl_onnx_reader *reader, sl_range message, sl_range *name,
                                     const sl_constant **constant) {
    sl_range values = {0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_BYTES(SPARSE_VALUES)) {
            SL_TRY(sl_wire_keep_once(&field, &values));
        }
    }
    sl_tensor_proto proto;
    sl_constant *made = NULL;
    SL_TRY(begin_constant(reader, values, name, &proto, &made));
    *constant = made;
    return weigh_placeholder(reader, &proto);
}
