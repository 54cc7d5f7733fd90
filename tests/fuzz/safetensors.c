/* Reads a safetensors header, and checks what it promises about the tensors. */
#include "formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

#include "fuzz/target.h"

static bool read_and_check(const uint8_t *bytes, size_t size) {
    sl_file file;
    sl_file_wrap(&file, "input", bytes, size);
    sl_arena arena = {.allocator = sl_system_allocator()};
    sl_checkpoint_info info = {0};
    bool is_valid = succeeded(sl_safetensors_read(&file, &arena, &info));
    for (size_t i = 0; i < info.tensor_count; i++) {
        const sl_checkpoint_entry *entry = &info.tensors[i];
        sl_tensor tensor = sl_safetensors_tensor(entry);
        REQUIRE(succeeded(sl_tensor_check(&tensor)));
        REQUIRE(entry->offset <= size && sl_tensor_bytes(&tensor) <= size - entry->offset);
        REQUIRE(i == 0 || strcmp(entry[-1].name, entry->name) < 0);
    }
    REQUIRE(succeeded(sl_safetensors_check(&info, &arena))); /* what is read can be saved */
    sl_arena_clear(&arena);
    return is_valid;
}

/* Few mutations leave the header's size right, so it is also tried as ending at the last brace. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    accepted_inputs += read_and_check(bytes, size);
    uint64_t header = 0;
    const uint8_t *brace = memrchr(bytes, '}', size);
    if (brace && (size_t)(brace - bytes) >= sizeof header) {
        header = (size_t)(brace - bytes) + 1 - sizeof header;
        uint8_t *mended = malloc(size);
        REQUIRE(mended);
        memcpy(mended, bytes, size);
        memcpy(mended, &header, sizeof header);
        read_and_check(mended, size);
        free(mended);
    }
    return 0;
}
