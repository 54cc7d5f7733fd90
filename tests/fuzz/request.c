/* Parses the body of an inference request, and prints its tensors as a response. A zero byte in
 * the input stands between the JSON and the binary tensors. */
#include "server/request.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "fuzz/target.h"
#include "server/outline.h"
#include "server/response.h"

#define ROOM (256 * SL_KIB) /* small enough for an input to exhaust */

static void echo(const request *parsed, const sl_input *input, room *space) {
    const sl_value *value = input->value;
    output tensor = {.name = input->name,
                     .binary = parsed->binary_outputs,
                     .dtype = sl_value_dtype(value),
                     .rank = sl_value_rank(value),
                     .count = sl_value_count(value)};
    memcpy(tensor.dims, sl_value_dims(value), (size_t)tensor.rank * sizeof *tensor.dims);
    size_t bytes = tensor.count * sl_dtype_bytes(tensor.dtype);
    void *aligned = malloc(sl_size_max(bytes, 1));
    REQUIRE(aligned && succeeded(sl_value_get(value, 0, tensor.count, aligned)));
    tensor.data = aligned;

    response answer = {"model", "1", parsed->id, &tensor, 1};
    claim memory = claim_for_response(space);
    buffer text = {.claim = &memory};
    fault failure = {0};
    if (buffer_print(&text, print_response, &answer, &failure)) {
        json_t *tree = outline_parse((span){text.bytes, text.bytes + text.length}, &failure);
        REQUIRE(tree || failure.status == HTTP_TOO_LARGE); /* the client's text stays text */
        json_decref(tree);
    }
    buffer_clear(&text);
    free(aligned);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    size_t json_bytes = strnlen((const char *)bytes, size);
    size_t length = json_bytes < size ? size - 1 : size;
    char *body = malloc(sl_size_max(length, 1));
    REQUIRE(body);
    memcpy(body, bytes, json_bytes);
    memcpy(body + json_bytes, bytes + size - (length - json_bytes), length - json_bytes);

    room space = {.limit = ROOM};
    claim memory = claim_for_request(&space);
    request parsed;
    fault failure = {0};
    bool is_valid = request_parse(body, length, json_bytes, &memory, &parsed, &failure);
    REQUIRE(is_valid ? !failure.status : failure.status && failure.message[0]);
    accepted_inputs += is_valid;
    for (size_t i = 0; is_valid && i < parsed.input_count; i++) {
        echo(&parsed, &parsed.inputs[i], &space);
    }
    request_release(&parsed);
    claim_release(&memory);
    REQUIRE(atomic_load(&space.used) == 0);

    bool ready_only = false;
    failure = (fault){0};
    REQUIRE(request_parse_repository((const char *)bytes, size, &ready_only, &failure) ||
            failure.message[0]);
    free(body);
    return 0;
}
