/* The Open Inference Protocol's request, with Triton's binary tensors and schedule policy. */
#include "request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/system.h"
#include "datatypes.h"
#include "elements.h"

/* For an input or output: its entries here and in the run, and its value's header. */
enum {
    PORT_BYTES = 512
};

typedef struct parser {
    span json, binary; /* the second is what no input has taken yet */
    claim *memory;
    request *parsed;
    fault *failure;
} parser;

static const char *type_name(json_type type) {
    return type == JSON_OBJECT    ? "an object"
           : type == JSON_ARRAY   ? "a list"
           : type == JSON_STRING  ? "a string"
           : type == JSON_INTEGER ? "a whole number, and not negative"
                                  : "true or false";
}

/* Some encoders write every number with a point. 0 for NULL, and -1 for what is not whole. */
static json_int_t whole_number(const json_t *member) {
    if (!json_is_real(member)) {
        return !member || json_is_integer(member) ? json_integer_value(member) : -1;
    }
    double real = json_real_value(member);
    return real >= 0 && real < 0x1p63 && real == floor(real) ? (json_int_t)real : -1;
}

/* An optional member; `found` is NULL if it is missing or null. JSON_TRUE stands for a boolean. */
static bool find(const json_t *object, const char *key, json_type type, const json_t **found,
                 fault *failure) {
    const json_t *member = json_object_get(object, key);
    *found = json_is_null(member) ? NULL : member;
    bool fits = !*found || (type == JSON_TRUE      ? json_is_boolean(member)
                            : type == JSON_INTEGER ? whole_number(member) >= 0
                                                   : json_typeof(member) == type);
    return fits || REFUSE(failure, HTTP_BAD_REQUEST, "\"%s\" must be %s", key, type_name(type));
}

static bool require(const json_t *object, const char *key, json_type type, const json_t **found,
                    fault *failure) {
    return find(object, key, type, found, failure) &&
           (*found || REFUSE(failure, HTTP_BAD_REQUEST, "\"%s\" is missing", key));
}

/* Other parameters are ignored, but to ignore these would be to give a wrong answer. */
static bool find_parameters(const json_t *object, const json_t **parameters, fault *failure) {
    static const char *const lacking[] = {"classification", "shared_memory_region", "sequence_id"};
    if (!find(object, "parameters", JSON_OBJECT, parameters, failure)) {
        return false;
    }
    for (size_t i = 0; i < sizeof lacking / sizeof *lacking; i++) {
        if (json_object_get(*parameters, lacking[i])) {
            return REFUSE(failure, HTTP_BAD_REQUEST, "the parameter \"%s\" is not supported",
                          lacking[i]);
        }
    }
    return true;
}

static bool copy_text(parser *self, const json_t *string, char **copy) {
    if (!claim_more(self->memory, PORT_BYTES + 2 * json_string_length(string), self->failure)) {
        return false;
    }
    *copy = strdup(json_string_value(string));
    return *copy || REFUSE_OUT_OF_MEMORY(self->failure);
}

static bool are_booleans(const char *bytes, size_t count) {
    unsigned seen = 0;
    for (size_t i = 0; i < count; i++) {
        seen |= (unsigned char)bytes[i];
    }
    return seen <= 1;
}

/* It stays in the body, aligned or not. */
static bool take_binary(parser *self, sl_dtype dtype, const shape *size, size_t declared,
                        sl_value **value) {
    size_t bytes = size->count * sl_dtype_bytes(dtype);
    size_t left = (size_t)(self->binary.end - self->binary.at);
    if (declared != bytes) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST,
                      "binary_data_size is %zu, but its shape and datatype take %zu bytes",
                      declared, bytes);
    }
    if (bytes > left) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST,
                      "it takes %zu bytes, but after the JSON (of Inference-Header-Content-Length) "
                      "and the inputs before it, the body has %zu",
                      bytes, left);
    }
    if (dtype == SL_BOOL && !are_booleans(self->binary.at, bytes)) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST, "each byte of a BOOL must be 0 or 1");
    }
    void *data = (void *)self->binary.at;
    self->binary.at += bytes;
    self->parsed->borrows_body = true;
    return fault_unless_ok(self->failure,
                           sl_value_wrap(dtype, size->rank, size->dims, NULL, data, value));
}

static bool take_text(parser *self, sl_dtype dtype, const shape *size, span array,
                      sl_value **value) {
    /* Checked first, so that a short request cannot ask for much memory. */
    if (size->count > (size_t)(array.end - array.at) / 2) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST,
                      "its data has fewer than the %zu elements that its shape takes", size->count);
    }
    size_t bytes = size->count * sl_dtype_bytes(dtype);
    return claim_more(self->memory, bytes + (bytes < page_bytes() / 2 ? 0 : page_bytes()),
                      self->failure) &&
           fault_unless_ok(self->failure, sl_value_create(dtype, size->rank, size->dims, value)) &&
           read_elements(array, *value, self->failure);
}

static bool parse_type(parser *self, const json_t *input, sl_dtype *dtype, shape *size) {
    const json_t *datatype = NULL;
    const json_t *dims = NULL;
    span array;
    if (!require(input, "datatype", JSON_STRING, &datatype, self->failure) ||
        !require(input, "shape", JSON_ARRAY, &dims, self->failure)) {
        return false;
    }
    *dtype = datatype_named(json_string_value(datatype));
    if (*dtype == SL_DTYPE_NONE) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST,
                      "datatype \"%.40s\" is not one of BOOL, INT8 to INT64, UINT8 to UINT64, "
                      "FP16, BF16, FP32 and FP64",
                      json_string_value(datatype));
    }
    return outline_array(self->json, dims, &array) && read_shape(array, size, self->failure);
}

static bool parse_tensor(parser *self, const json_t *input, sl_value **value) {
    sl_dtype dtype = SL_DTYPE_NONE;
    shape size;
    const json_t *data = NULL;
    const json_t *parameters = NULL;
    const json_t *binary_size = NULL;
    if (!parse_type(self, input, &dtype, &size) ||
        !find(input, "data", JSON_ARRAY, &data, self->failure) ||
        !find_parameters(input, &parameters, self->failure) ||
        !find(parameters, "binary_data_size", JSON_INTEGER, &binary_size, self->failure)) {
        return false;
    }
    if (!data == !binary_size) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST,
                      "it must have either \"data\" or the parameter \"binary_data_size\"");
    }
    span array;
    return outline_array(self->json, data, &array)
               ? take_text(self, dtype, &size, array, value)
               : take_binary(self, dtype, &size, (size_t)whole_number(binary_size), value);
}

static bool parse_name(parser *self, const json_t *port, const char *list, char **name) {
    const json_t *given = json_object_get(port, "name");
    if (!json_is_string(given)) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST,
                      "each of \"%s\" must be an object with a \"name\"", list);
    }
    return copy_text(self, given, name);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const sl_input *)a)->name, ((const sl_input *)b)->name);
}

static bool parse_inputs(parser *self, const json_t *list) {
    request *parsed = self->parsed;
    parsed->inputs = calloc(json_array_size(list) + 1, sizeof *parsed->inputs);
    if (!parsed->inputs) {
        return REFUSE_OUT_OF_MEMORY(self->failure);
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        char *name = NULL;
        sl_value *value = NULL;
        if (!parse_name(self, json_array_get(list, i), "inputs", &name)) {
            return false;
        }
        bool valid = parse_tensor(self, json_array_get(list, i), &value);
        parsed->inputs[parsed->input_count++] = (sl_input){name, value};
        if (!valid) {
            fault_within(self->failure, "input", name);
            return false;
        }
    }
    qsort(parsed->inputs, parsed->input_count, sizeof *parsed->inputs, by_name);
    return self->binary.at == self->binary.end ||
           REFUSE(self->failure, HTTP_BAD_REQUEST, "the body has %td bytes that no input takes",
                  self->binary.end - self->binary.at);
}

static bool parse_outputs(parser *self, const json_t *list) {
    request *parsed = self->parsed;
    parsed->outputs = calloc(json_array_size(list) + 1, sizeof *parsed->outputs);
    if (!parsed->outputs) {
        return REFUSE_OUT_OF_MEMORY(self->failure);
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        wanted_output *wanted = &parsed->outputs[parsed->output_count++];
        const json_t *parameters = NULL;
        const json_t *binary = NULL;
        if (!parse_name(self, json_array_get(list, i), "outputs", &wanted->name)) {
            return false;
        }
        if (!find_parameters(json_array_get(list, i), &parameters, self->failure) ||
            !find(parameters, "binary_data", JSON_TRUE, &binary, self->failure)) {
            fault_within(self->failure, "output", wanted->name);
            return false;
        }
        wanted->binary = binary ? json_is_true(binary) : parsed->binary_outputs;
    }
    return true;
}

static bool parse_parameters(parser *self, const json_t *tree) {
    const json_t *parameters = NULL;
    const json_t *priority = NULL;
    const json_t *timeout = NULL;
    const json_t *binary = NULL;
    if (!find_parameters(tree, &parameters, self->failure) ||
        !find(parameters, "priority", JSON_INTEGER, &priority, self->failure) ||
        !find(parameters, "timeout", JSON_INTEGER, &timeout, self->failure) ||
        !find(parameters, "binary_data_output", JSON_TRUE, &binary, self->failure)) {
        return false;
    }
    json_int_t level = whole_number(priority);
    self->parsed->priority = level == 0              ? DEFAULT_PRIORITY
                             : level > LAST_PRIORITY ? LAST_PRIORITY
                                                     : (int)level;
    self->parsed->timeout_ms = (double)whole_number(timeout) / 1000; /* from microseconds */
    self->parsed->binary_outputs = json_is_true(binary);
    return true;
}

static bool parse_id(parser *self, const json_t *tree) {
    const json_t *id = NULL;
    if (!find(tree, "id", JSON_STRING, &id, self->failure)) {
        return false;
    }
    if (json_string_length(id) > LONGEST_ID) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST, "\"id\" is longer than %d bytes",
                      LONGEST_ID);
    }
    return !id || copy_text(self, id, &self->parsed->id);
}

bool request_parse(const char *body, size_t bytes, size_t json_bytes, claim *memory,
                   request *parsed, fault *failure) {
    *parsed = (request){0};
    if (json_bytes > bytes) {
        return REFUSE(failure, HTTP_BAD_REQUEST,
                      "Inference-Header-Content-Length is %zu, but the body has %zu bytes",
                      json_bytes, bytes);
    }
    if (json_bytes == 0) {
        return REFUSE(failure, HTTP_BAD_REQUEST, "the body must start with a JSON object");
    }
    parser self = {
        {body, body + json_bytes}, {body + json_bytes, body + bytes}, memory, parsed, failure};
    json_t *tree = outline_parse(self.json, failure);
    const json_t *inputs = NULL;
    const json_t *outputs = NULL;
    bool valid = tree && parse_id(&self, tree) && parse_parameters(&self, tree) &&
                 require(tree, "inputs", JSON_ARRAY, &inputs, failure) &&
                 find(tree, "outputs", JSON_ARRAY, &outputs, failure) &&
                 parse_outputs(&self, outputs) && parse_inputs(&self, inputs);
    json_decref(tree);
    return valid;
}

void request_release_inputs(request *self) {
    for (size_t i = 0; i < self->input_count; i++) {
        free((char *)self->inputs[i].name);
        sl_value_release((sl_value *)self->inputs[i].value);
    }
    free(self->inputs);
    self->inputs = NULL;
    self->input_count = 0;
}

void request_release(request *self) {
    request_release_inputs(self);
    for (size_t i = 0; i < self->output_count; i++) {
        free(self->outputs[i].name);
    }
    free(self->outputs);
    free(self->id);
    *self = (request){0};
}

static bool check_brings_no_model(json_t *parameters, fault *failure) {
    for (void *each = json_object_iter(parameters); each;
         each = json_object_iter_next(parameters, each)) {
        const char *key = json_object_iter_key(each);
        if (strcmp(key, "config") == 0 || strncmp(key, "file:", strlen("file:")) == 0) {
            return REFUSE(failure, HTTP_BAD_REQUEST,
                          "the parameter \"%.40s\" is not supported: models come from the folder",
                          key);
        }
    }
    return true;
}

bool request_parse_repository(const char *body, size_t bytes, bool *ready_only, fault *failure) {
    *ready_only = false;
    if (bytes == 0) {
        return true;
    }
    json_t *tree = outline_parse((span){body, body + bytes}, failure);
    const json_t *ready = NULL;
    const json_t *parameters = NULL;
    bool valid = tree && find(tree, "ready", JSON_TRUE, &ready, failure) &&
                 find(tree, "parameters", JSON_OBJECT, &parameters, failure) &&
                 check_brings_no_model((json_t *)parameters, failure);
    *ready_only = json_is_true(ready);
    json_decref(tree);
    return valid;
}
