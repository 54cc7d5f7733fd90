/* A sequence may be long, so its items are taken one at a time. */
#include "sequence.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/system.h"
#include "summary.h"

#define ITEM_PATH "%s/%zu.npy"

/* Those of an earlier, longer sequence would be taken for this one's. */
static outcome remove_items_from(size_t first, const char *folder) {
    outcome result = OUTCOME_DONE;
    for (bool more = true; more; first++) {
        char *path = NULL;
        if (asprintf(&path, ITEM_PATH, folder, first) < 0) {
            return FAIL_OUT_OF_MEMORY();
        }
        more = remove(path) == 0;
        if (!more && errno != ENOENT) {
            result = FAIL(OUTCOME_FAILED, "cannot remove %s: %s", path, strerror(errno));
        }
        free(path);
    }
    return result;
}

outcome write_items(const sl_value *sequence, const char *folder) {
    TRY(make_folder(folder));
    for (size_t i = 0; i < sl_value_count(sequence); i++) {
        char *path = NULL;
        if (asprintf(&path, ITEM_PATH, folder, i) < 0) {
            return FAIL_OUT_OF_MEMORY();
        }
        sl_status status = sl_value_write(sl_value_item(sequence, i), path);
        free(path);
        TRY(report(status));
    }
    return remove_items_from(sl_value_count(sequence), folder);
}

outcome print_items(const sl_value *sequence) {
    size_t count = sl_value_count(sequence);
    for (size_t i = 0; i < count && i < SUMMARY_SHOWN; i++) {
        summary found;
        TRY(summarise_value(sl_value_item(sequence, i), &found));
        printf(" item %zu: ", i);
        print_type(sl_value_item(sequence, i));
        putchar('\n');
        print_elements(&found);
    }
    if (count > SUMMARY_SHOWN) {
        printf(" and %zu more\n", count - SUMMARY_SHOWN);
    }
    return OUTCOME_DONE;
}

outcome json_items(json_writer *writer, const sl_value *sequence) {
    emit_string(writer, "dtype", sl_dtype_name(sl_value_dtype(sequence)));
    emit_open(writer, "items", '[');
    for (size_t i = 0; i < sl_value_count(sequence); i++) {
        summary found;
        TRY(summarise_value(sl_value_item(sequence, i), &found));
        emit_open(writer, NULL, '{');
        json_type(writer, sl_value_item(sequence, i));
        json_elements(writer, &found);
        emit_close(writer, '}');
    }
    emit_close(writer, ']');
    return OUTCOME_DONE;
}
