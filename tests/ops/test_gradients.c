/* No row gets a gradient without a check by finite differences in tests/python. */
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "base/os/file.h"
#include "ops/op.h"
#include "support/check.h"

/* Joins the files that call check_gradient. */
static void read_checks(char *text, size_t room) {
    glob_t files;
    assert_int_equal(glob(PYTHON_TESTS "/test_*.py", 0, NULL, &files), 0);
    for (size_t i = 0, used = 0; i < files.gl_pathc; i++) {
        assert_true(sl_os_read_text(files.gl_pathv[i], text + used, room - used));
        used += strstr(text + used, "check_gradient(") ? strlen(text + used) : 0;
        text[used] = 0;
    }
    globfree(&files);
}

static void every_operator_with_a_gradient_is_named_in_a_check(void **state) {
    (void)state;
    static char checks[1 << 20];
    read_checks(checks, sizeof checks);
    size_t missing = 0;
    for (const sl_op_family *const *family = sl_op_families; *family; family++) {
        for (const sl_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++) {
            char quoted[128];
            (void)snprintf(quoted, sizeof quoted, "\"%s\"", op->name);
            if (op->gradient && !strstr(checks, quoted)) {
                print_error("no test that calls check_gradient names %s\n", quoted);
                missing++;
            }
        }
    }
    assert_int_equal(missing, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operator_with_a_gradient_is_named_in_a_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
