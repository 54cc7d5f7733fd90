/* docs/operators.md is what the tables of operators say. With --write, this program rewrites it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"
#include "graph/expand.h"
#include "ops/gradient.h"
#include "support/check.h"

enum {
    MOST_ROWS = 1024,
    PAGE_BYTES = 1 << 16
};

typedef struct entry {
    const char *domain, *name;
    int since;
    bool is_for_models, has_gradient;
} entry;

static const char introduction[] =
    "# Operators\n\n"
    "`make operators` writes this page from the code. [Which models run](models.md) has the types\n"
    "and limits.\n\n"
    "Each operator is followed by the opsets at which one of its definitions here begins; the "
    "last\n"
    "serves up to the newest, which is %d in the default domain. One marked * runs in models, but\n"
    "cannot be applied on a channel. A definition whose opset is in **bold** has a gradient.\n";

static int compare(const void *left, const void *right) {
    const entry *a = left, *b = right;
    int order = strcmp(a->domain, b->domain);
    order = order ? order : strcmp(a->name, b->name);
    return order ? order : a->since - b->since;
}

static void add(entry *entries, size_t *count, entry added) {
    assert_true(*count < MOST_ROWS);
    added.domain = added.domain ? added.domain : "ai.onnx";
    added.since = added.since ? added.since : 1;
    entries[(*count)++] = added;
}

static size_t list_entries(entry *entries) {
    size_t count = 0;
    /* The loader turns Constant nodes into constants, so that one has no row. */
    add(entries, &count, (entry){.name = "Constant", .is_for_models = true});
    for (const sl_op_family *const *family = sl_op_families; *family; family++) {
        for (const sl_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++) {
            if (!op->domain || strcmp(op->domain, SL_TRAINING_DOMAIN) != 0) {
                add(entries, &count,
                    (entry){op->domain, op->name, op->since, op->traits & SL_OP_CONTROL,
                            op->gradient != NULL});
            }
        }
    }
    for (const sl_expansion_family *const *family = sl_expansion_families; *family; family++) {
        for (size_t i = 0; i < (*family)->count; i++) {
            const sl_expansion *row = &(*family)->rows[i];
            add(entries, &count, (entry){row->domain, row->name, row->since, true, false});
        }
    }
    qsort(entries, count, sizeof *entries, compare);
    return count;
}

static void write_opset(FILE *page, const entry *each) {
    (void)fprintf(page, each->has_gradient ? " **%d**" : " %d", each->since);
}

/* A line of the table for each initial. */
static void write_page(FILE *page) {
    static entry entries[MOST_ROWS];
    size_t count = list_entries(entries);
    (void)fprintf(page, introduction, SL_NEWEST_OPSET);
    for (size_t i = 0; i < count; i++) {
        const entry *each = &entries[i];
        bool same_domain = i > 0 && strcmp(each[-1].domain, each->domain) == 0;
        if (same_domain && strcmp(each[-1].name, each->name) == 0) {
            write_opset(page, each);
            continue;
        }
        if (!same_domain) {
            (void)fprintf(page, "%s\n## %s\n\n| | Operators |\n|---|---|\n| %c | ",
                          i > 0 ? " |\n" : "", each->domain, each->name[0]);
        } else if (each[-1].name[0] != each->name[0]) {
            (void)fprintf(page, " |\n| %c | ", each->name[0]);
        } else {
            (void)fprintf(page, ", ");
        }
        (void)fprintf(page, "`%s`%s", each->name, each->is_for_models ? "*" : "");
        write_opset(page, each);
    }
    (void)fprintf(page, " |\n");
}

static void the_manual_lists_every_operator_and_no_other(void **state) {
    (void)state;
    static char committed[PAGE_BYTES], wanted[PAGE_BYTES];
    FILE *page = fmemopen(wanted, sizeof wanted, "w");
    assert_non_null(page);
    write_page(page);
    assert_int_equal(fclose(page), 0);
    assert_true(sl_os_read_text(PAGE_PATH, committed, sizeof committed));
    if (strcmp(committed, wanted) != 0) {
        fail_msg("docs/operators.md is out of date; run `make operators`");
    }
}

static void no_operator_is_defined_twice_for_one_opset(void **state) {
    (void)state;
    static entry entries[MOST_ROWS];
    for (size_t i = 1, count = list_entries(entries); i < count; i++) {
        if (compare(&entries[i - 1], &entries[i]) == 0) {
            fail_msg("%s has two definitions at opset %d", entries[i].name, entries[i].since);
        }
    }
}

int main(int count, char **arguments) {
    if (count == 2 && strcmp(arguments[1], "--write") == 0) {
        FILE *page = fopen(PAGE_PATH, "w");
        if (page) {
            write_page(page);
        }
        return !page || fclose(page) != 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_manual_lists_every_operator_and_no_other),
        cmocka_unit_test(no_operator_is_defined_twice_for_one_opset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
