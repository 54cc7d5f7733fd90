/* Files go through the C library's own calls, which are never made to fail. */
#include "faults/digest.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "support/process.h"

enum {
    LARGEST_FILE = 1 << 20
};

uint64_t digest_of(const void *bytes, size_t count) {
    uint64_t digest = 1;
    for (size_t i = 0; i < count; i += sizeof digest) { /* FNV-1a, a word at a time */
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + i, count - i < sizeof word ? count - i : sizeof word);
        digest = (digest ^ word) * 0x100000001B3;
        digest ^= digest >> 32;
    }
    return digest;
}

static glob_t list_saved(void) {
    glob_t found = {0};
    (void)glob(SAVED_FOLDER "/{*,.[!.]*}", GLOB_BRACE, NULL, &found);
    return found;
}

static uint64_t digest_of_file(const char *path, const char *data_name) {
    static char text[LARGEST_FILE];
    FILE *file = fopen(path, "rbe");
    REQUIRE(file);
    size_t count = (size_t)snprintf(text, sizeof text, "%s", path);
    count += fread(text + count, 1, sizeof text - count, file);
    REQUIRE(feof(file) && fclose(file) == 0);
    for (char *at; data_name && (at = memmem(text, count, data_name, strlen(data_name)));) {
        memset(at, 0, strlen(data_name));
    }
    return digest_of(text, count);
}

uint64_t digest_of_saved(void) {
    glob_t files = list_saved();
    const char *data_name = NULL;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *name = files.gl_pathv[i] + sizeof SAVED_FOLDER;
        data_name = strstr(name, ".data") ? name : data_name;
    }
    uint64_t digest = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        digest += digest_of_file(files.gl_pathv[i], data_name);
    }
    globfree(&files);
    return digest;
}

static void write_older(const char *path) {
    FILE *file = fopen(path, "we");
    REQUIRE(file && fputs("an older file", file) >= 0 && fclose(file) == 0);
}

void reset_saved(void) {
    (void)mkdir(SAVED_FOLDER, 0777);
    glob_t files = list_saved();
    for (size_t i = 0; i < files.gl_pathc; i++) {
        REQUIRE(remove(files.gl_pathv[i]) == 0);
    }
    globfree(&files);
    write_older(SAVED_MODEL);
    write_older(SAVED_CHECKPOINT);
}
