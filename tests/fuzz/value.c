/* Reads a .npy or TensorProto file whole, and again in pieces as a large one is read. */
#include <stdlib.h>
#include <string.h>

#include "formats/filed.h"
#include "fuzz/target.h"

static void require_same_elements(const sl_value *filed, const sl_value *whole, uint64_t random) {
    size_t count = sl_value_count(whole), size = sl_dtype_bytes(sl_value_dtype(whole));
    size_t first = draw(&random, count + 1), length = draw(&random, count - first + 1);
    char *piece = malloc(sl_size_max(length * size, 1));
    REQUIRE(piece && succeeded(sl_value_get(filed, first, length, piece)));
    REQUIRE(!length || !memcmp(piece, (char *)sl_value_data(whole) + first * size, length * size));
    free(piece);
}

/* sl_value_open does this only with a file that is too large to fuzz. */
static sl_value *leave_in_file(const char *path) {
    sl_file file;
    sl_encoding encoding;
    sl_value *value = NULL;
    REQUIRE(succeeded(sl_file_open(&file, path, NULL)));
    REQUIRE(succeeded(sl_encoding_find(&file, &encoding)));
    REQUIRE(succeeded(sl_value_adopt_file(&file, &encoding, &value)));
    return value;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const char *path = file_of(bytes, size);
    sl_value *whole = NULL, *copy = NULL;
    if (!succeeded(sl_value_read(path, &whole))) {
        return 0;
    }
    accepted_inputs++;
    REQUIRE(sl_value_count(whole) <= 4 * size); /* the narrowest elements have two bits */
    if (sl_value_count(whole) > 0) {
        uint64_t random = digest(bytes, size);
        sl_value *filed = leave_in_file(path);
        require_same_elements(filed, whole, random);
        if (draw(&random, 16) == 0 && succeeded(sl_value_copy_to_file(filed, NULL, &copy))) {
            require_same_elements(copy, whole, random);
        }
        sl_value_release(copy);
        sl_value_release(filed);
    }
    sl_value_release(whole);
    return 0;
}
