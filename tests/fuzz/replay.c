/* Runs a fuzz target on the files that are named, with no fuzzer. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "fuzz/target.h"

static void replay(const char *path) {
    struct stat about;
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fstat(fileno(file), &about) == 0);
    size_t size = (size_t)about.st_size;
    uint8_t *bytes = malloc(size ? size : 1);
    REQUIRE(bytes && fread(bytes, 1, size, file) == size);
    (void)fclose(file);
    LLVMFuzzerTestOneInput(bytes, size);
    free(bytes);
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        replay(arguments[i]);
    }
    printf("%zu of %d accepted\n", accepted_inputs, count - 1);
    return 0;
}
