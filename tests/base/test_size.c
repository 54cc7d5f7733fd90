/* Sizes as people write them. */
#include "base/size.h"
#include "support/check.h"

static size_t parsed(const char *text) {
    size_t bytes = 0;
    assert_ok(sl_size_parse(text, &bytes));
    return bytes;
}

static void every_spelling_of_a_unit_is_a_power_of_1024(void **state) {
    (void)state;
    const char *forms[] = {"64m", "64M", "64MB", "64mb", "64 MiB", "64Mi", " 64 M\n", "65536K"};
    for (size_t i = 0; i < SL_COUNT_OF(forms); i++) {
        assert_int_equal(parsed(forms[i]), 67108864);
    }
    assert_int_equal(parsed("0"), 0);
    assert_int_equal(parsed("4097"), 4097);
    assert_int_equal(parsed("12 bytes"), 12);
    assert_int_equal(parsed("3k"), 3072);
    assert_int_equal(parsed("8G"), 8589934592);
}

static void blanks_may_come_from_a_file_or_a_page(void **state) {
    (void)state;
    const char *forms[] = {"64M\r\n", "\ufeff64M", "64\u00a0MB", "64\u202fMiB\u00a0",
                           "\t64\u2009m"};
    for (size_t i = 0; i < SL_COUNT_OF(forms); i++) {
        assert_int_equal(parsed(forms[i]), 67108864);
    }
}

static void fractions_are_exact_and_round_up(void **state) {
    (void)state;
    assert_int_equal(parsed("1.5G"), 1610612736);
    assert_int_equal(parsed(".5K"), 512);
    assert_int_equal(parsed("0.1K"), 103);
}

static void what_is_not_a_size_is_refused_and_changes_nothing(void **state) {
    (void)state;
    const char *texts[] = {"",     " ",    "M",    ".",     "-1",    "+1",    "1.5",  "1e6",
                           "0x10", "1,5G", "64 X", "64MBs", "64M 1", "1.2.3", "6 4M", "nan"};
    size_t bytes = 7;
    for (size_t i = 0; i < SL_COUNT_OF(texts); i++) {
        assert_fails(sl_size_parse(texts[i], &bytes), SL_CODE_ARGUMENT, "is not a size");
    }
    assert_fails(sl_size_parse("99999999999G", &bytes), SL_CODE_ARGUMENT, "too large");
    assert_fails(sl_size_parse("18446744073709551617", &bytes), SL_CODE_ARGUMENT, "18446744");
    assert_fails(sl_size_parse(NULL, &bytes), SL_CODE_ARGUMENT, "");
    assert_int_equal(bytes, 7);
}

static void a_printed_size_is_enough_when_read_back(void **state) {
    (void)state;
    assert_string_equal(sl_size_text(1023).text, "1023 bytes");
    assert_string_equal(sl_size_text(12058624).text, "11.5 MiB");
    assert_string_equal(sl_size_text(8388609).text, "8.1 MiB");
    uint64_t seed = 1;
    for (unsigned i = 0; i < 2000; i++) {
        size_t bytes = random_next(&seed) >> (16 + i % 48);
        assert_in_range(parsed(sl_size_text(bytes).text), bytes, bytes + bytes / 10 + 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_unit_is_a_power_of_1024),
        cmocka_unit_test(blanks_may_come_from_a_file_or_a_page),
        cmocka_unit_test(fractions_are_exact_and_round_up),
        cmocka_unit_test(what_is_not_a_size_is_refused_and_changes_nothing),
        cmocka_unit_test(a_printed_size_is_enough_when_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
