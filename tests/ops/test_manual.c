/* The manual's table of operators agrees with the registry. */
#include <stdio.h>
#include <string.h>

#include "base/os_file.h"
#include "ops/op.h"
#include "support/check.h"

/* The rows of the first table in docs/models.md. */
static const char *operator_table(void) {
    static char page[16384];
    char path[4096];
    int folder = (int)(strlen(__FILE__) - strlen("tests/ops/test_manual.c"));
    (void)snprintf(path, sizeof path, "%.*sdocs/models.md", folder, __FILE__);
    assert_true(sl_os_read_text(path, page, sizeof page));
    char *table = strstr(page, "|---");
    char *end = table ? strstr(table, "\n\n") : NULL;
    if (!end) {
        return "";
    }
    *end = '\0';
    return table;
}

static void every_operator_is_listed(void **state) {
    (void)state;
    const char *table = operator_table();
    for (const sl_op_family *const *family = sl_op_families; *family; family++) {
        for (size_t i = 0; i < (*family)->count; i++) {
            char quoted[80];
            (void)snprintf(quoted, sizeof quoted, "`%s`", (*family)->ops[i].name);
            if (!strstr(table, quoted)) {
                fail_msg("%s is missing from docs/models.md", quoted);
            }
        }
    }
}

static void everything_listed_is_an_operator(void **state) {
    (void)state;
    size_t listed = 0;
    for (const char *at = operator_table(); (at = strchr(at, '`')); listed++) {
        char name[80];
        int length = (int)strcspn(at + 1, "`");
        (void)snprintf(name, sizeof name, "%.*s", length, at + 1);
        /* The loader turns Constant nodes into constants, so that one has no row. */
        if (!sl_op_find("", name, SL_NEWEST_OPSET) && strcmp(name, "Constant") != 0) {
            fail_msg("docs/models.md lists %s, which has no row", name);
        }
        at += length + 2;
    }
    assert_true(listed > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operator_is_listed),
        cmocka_unit_test(everything_listed_is_an_operator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
