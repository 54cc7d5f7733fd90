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

static char text[LARGEST_FILE];

/* Into `text`. Returns its size. */
static size_t read_file(const char *path) {
    FILE *file = fopen(path, "rbe");
    REQUIRE(file);
    size_t count = fread(text, 1, sizeof text, file);
    REQUIRE(feof(file) && fclose(file) == 0);
    return count;
}

/* Says if it was there. */
static bool blank_out(const char *name, size_t count) {
    bool was_there = false;
    for (char *at; (at = memmem(text, count, name, strlen(name))); was_there = true) {
        memset(at, 0, strlen(name));
    }
    return was_there;
}

saved_files survey_saved(void) {
    glob_t files = list_saved();
    const char *data = NULL;
    size_t count = read_file(SAVED_MODEL);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *name = files.gl_pathv[i] + sizeof SAVED_FOLDER;
        data = strstr(name, ".data") && blank_out(name, count) ? files.gl_pathv[i] : data;
    }
    saved_files found = {digest_of(text, count), files.gl_pathc - (data ? 3 : 2)};
    found.digest += data ? 3 * digest_of(text, read_file(data)) : 0;
    found.digest += 5 * digest_of(text, read_file(SAVED_CHECKPOINT));
    globfree(&files);
    return found;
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
