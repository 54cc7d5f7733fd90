/* The public calls that read a value from a file and write one to it. */
#include <string.h>

#include "formats/identify.h"
#include "formats/npy.h"
#include "formats/tensor_proto.h"

/* For a file that did not read as a TensorProto. Consumes `status`. */
static sl_status explain(const sl_file *file, sl_status status) {
    const sl_file_kind *kind = sl_file_identify(file);
    if (!kind) {
        return sl_status_within(status, "is neither a .npy file nor a whole ONNX tensor");
    }
    sl_status_release(status);
    return sl_fail(SL_CODE_FORMAT, "is %s, not a .npy file or an ONNX tensor; %s", kind->name,
                   kind->for_any_use ? kind->advice : "save the array with numpy.save");
}

static sl_status read_tensor_proto(const sl_file *file, sl_value **value) {
    sl_wire wire = {.file = file};
    sl_tensor_proto proto;
    sl_status status = sl_tensor_proto_scan(&wire, (sl_range){0, file->stamp.size}, &proto);
    if (status) {
        return sl_status_code(status) == SL_CODE_FORMAT ? explain(file, status) : status;
    }
    if (proto.external) {
        return sl_fail(SL_CODE_UNSUPPORTED, "keeps its elements in an external file; save them "
                                            "inside it, or as a .npy file");
    }
    SL_TRY(sl_tensor_check(&proto.tensor));
    SL_TRY(sl_tensor_proto_check_size(&proto));
    SL_TRY(sl_value_allocate(&proto.tensor, value));
    return sl_tensor_proto_read(&wire, &proto, (*value)->data);
}

/* May set `value` even if it fails. */
static sl_status read_value(const sl_file *file, sl_value **value) {
    char magic[sizeof SL_NPY_MAGIC] = {0};
    SL_TRY(sl_file_read(file, 0, magic, sl_size_min(file->stamp.size, sizeof magic - 1)));
    SL_TRY(strcmp(magic, SL_NPY_MAGIC) == 0 ? sl_npy_read(file, value)
                                            : read_tensor_proto(file, value));
    return sl_file_verify(file);
}

sl_status sl_value_read(const char *path, sl_value **value) {
    if (!path || !value) {
        return sl_fail(SL_CODE_ARGUMENT, "reading a value needs a path and a place for the result");
    }
    sl_file file;
    SL_TRY(sl_file_open(&file, path, NULL));
    sl_value *made = NULL;
    sl_status status = read_value(&file, &made);
    sl_file_close(&file);
    if (status) {
        sl_value_release(made);
        return sl_file_blame(path, status);
    }
    *value = made;
    return SL_OK;
}

sl_status sl_value_write(const sl_value *value, const char *path) {
    if (!value || !path) {
        return sl_fail(SL_CODE_ARGUMENT, "writing a value needs the value and a path");
    }
    if (!value->data) {
        return sl_fail(SL_CODE_ARGUMENT, "%s: the value is only a shape, with no elements to write",
                       path);
    }
    return sl_file_blame(path, sl_npy_write(value, path));
}
