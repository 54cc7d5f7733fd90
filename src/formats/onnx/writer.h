/* The state of one copy of a model, and the parts of the writer.
 *
 * The file is gone through field by field, and whatever needs no change is passed on as it is. A
 * nested message comes after its size, so earlier passes only measure. */
#ifndef SL_FORMATS_ONNX_WRITER_H
#define SL_FORMATS_ONNX_WRITER_H

#include "formats/onnx/edit.h"
#include "formats/onnx/reader.h"

/* Protobuf's readers refuse a larger message. */
#define SL_LARGEST_MESSAGE ((uint64_t)INT32_MAX)

struct sl_onnx_copy {
    const char *path;
    const char *data_path, *data_name; /* the second is the end of the first */
    const sl_onnx_weight *weights;
    size_t weight_count;
    sl_names by_name, by_reader; /* indices into the weights */
    sl_element_source source;

    sl_onnx_reader reader;
    sl_graph files;   /* stands in for the loaded graph, which others may be using */
    size_t own_files; /* from this one on they were opened for parts that loading passed over */

    bool evicts;   /* large tensors all go to the data file, and not only the external ones */
    bool has_data; /* some tensor does */

    /* Values that are there for training: the statistics that a BatchNormalization gives, and the
     * mode that a Dropout takes. 1 if something else reads it, or else 0. */
    sl_names leftovers;
    bool has_learnt; /* that table has changed in this pass */

    SL_LIST(uint64_t) sizes; /* of the nested messages, in the order that they begin */
    size_t next_size;
    sl_output model, data;
};

/* Where in the file a message is. */
typedef struct sl_onnx_scope {
    int depth;
    uint64_t ir_version;
    uint64_t opset;    /* of the default domain */
    bool is_outermost; /* it is the model's graph, or directly in that */
    bool is_training;  /* it is in a TrainingInfoProto, whose nodes are left as they are */
} sl_onnx_scope;

/* emit.c: protobuf fields. The keys are SL_VARINT or SL_BYTES of a number. */

void sl_emit_number(sl_onnx_copy *copy, uint32_t key, uint64_t number); /* or a field's size */
void sl_emit_text(sl_onnx_copy *copy, uint32_t key, const char *text);
void sl_emit_as_read(sl_onnx_copy *copy, sl_range fields);

typedef struct sl_nested {
    uint32_t key;
    size_t index;
    uint64_t start;
} sl_nested;

sl_status sl_emit_begin(sl_onnx_copy *copy, uint32_t key, sl_nested *nested);
void sl_emit_end(sl_onnx_copy *copy, const sl_nested *nested);

/* copy_tensor.c: these write the fields of a TensorProto. */

sl_status sl_onnx_copy_tensor(sl_onnx_copy *copy, sl_range message, bool is_outermost);
sl_status sl_onnx_add_tensor(sl_onnx_copy *copy, size_t weight);

/* copy_node.c */

/* Writes the field that holds a node. It may become none, or several. */
sl_status sl_onnx_copy_node(sl_onnx_copy *copy, const sl_field *field, sl_onnx_scope scope);

/* Both are for `leftovers`, and take any value's name. */
sl_status sl_onnx_note_reader(sl_onnx_copy *copy, sl_range name);
sl_status sl_onnx_is_unread_leftover(sl_onnx_copy *copy, sl_range name, bool *is);

/* copy.c */

sl_status sl_onnx_copy_attribute(sl_onnx_copy *copy, const sl_field *field, sl_onnx_scope scope);

/* One pass over the whole file. */
sl_status sl_onnx_copy_model(sl_onnx_copy *copy);

/* The last field with this key, or a zeroed one. */
sl_status sl_onnx_find_field(sl_wire *wire, sl_range message, uint32_t key, sl_field *found);

/* Its text, as sl_onnx_peek_name gives it. */
sl_status sl_onnx_peek_field(sl_onnx_reader *reader, sl_range message, uint32_t key,
                             const char **text);

#endif
