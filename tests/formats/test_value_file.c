/* Reading and opening .npy and TensorProto files, values in private files, and writing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/filed.h"
#include "support/check.h"
#include "support/process.h"
#include "support/proto.h"

static sl_status read_bytes(const void *bytes, size_t size, sl_value **value) {
    temporary file = temporary_file(bytes, size);
    sl_status status = sl_value_read(file.path, value);
    unlink(file.path);
    return status;
}

static proto npy(int version, const char *header, const void *data, size_t size) {
    proto out = {0};
    uint32_t length = (uint32_t)strlen(header);
    proto_raw(&out, "\x93NUMPY", 6);
    proto_raw(&out, (char[]){(char)version, 0}, 2);
    proto_raw(&out, &length, version == 1 ? 2 : 4);
    proto_raw(&out, header, length);
    proto_raw(&out, data, size);
    return out;
}

/* Consumes `file`. */
static void assert_reads_as(proto file, const char *shape, const void *expected, size_t size) {
    sl_value *value = NULL;
    assert_ok(read_bytes(file.bytes, file.size, &value));
    assert_string_equal(sl_tensor_text(&value->tensor).text, shape);
    assert_memory_equal(sl_value_data(value), expected, size);
    sl_value_release(value);
    proto_free(&file);
}

static void reads_every_version_and_spelling_of_the_header(void **state) {
    (void)state;
    const float data[] = {1, 2};
    assert_reads_as(
        npy(1, "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }  \n", data, 8),
        "float32 [2]", data, 8);
    assert_reads_as(
        npy(2, "{\"shape\":(1L,2L),\"descr\":\"=f4\",\"fortran_order\":False}", data, 8),
        "float32 [1,2]", data, 8);
    assert_reads_as(npy(3, "{'descr': '|b1', 'fortran_order': True, 'shape': ()}", "\7", 1),
                    "bool []", "\1", 1);
    assert_reads_as(npy(1, "{'descr': '>u8', 'fortran_order': True, 'shape': (0, 3)}", "", 0),
                    "uint64 [0,3]", "", 0);
}

static void reorders_big_endian_fortran_arrays(void **state) {
    (void)state;
    static unsigned char stored[70][5][30][2];
    static uint16_t expected[30][5][70];
    for (int n = 0; n < 30 * 5 * 70; n++) {
        int i = n / 350, j = n / 70 % 5, k = n % 70;
        expected[i][j][k] = (uint16_t)n;
        stored[k][j][i][0] = (unsigned char)(n / 256);
        stored[k][j][i][1] = (unsigned char)(n % 256);
    }
    assert_reads_as(npy(1, "{'descr': '>u2', 'fortran_order': True, 'shape': (30, 5, 70)}", stored,
                        sizeof stored),
                    "uint16 [30,5,70]", expected, sizeof expected);
}

static void names_what_is_wrong_with_a_header(void **state) {
    (void)state;
    static const struct {
        const char *type, *shape;
        sl_code code;
        const char *text;
    } cases[] = {
        {"'|O'", "(1,)", SL_CODE_UNSUPPORTED, "Python objects"},
        {"'<c8'", "(1,)", SL_CODE_UNSUPPORTED, "complex"},
        {"'<U3'", "(1,)", SL_CODE_UNSUPPORTED, "strings"},
        {"[('a', '<f4')]", "(1,)", SL_CODE_UNSUPPORTED, "structured"},
        {"'<f4'", "(1,1,1,1,1,1,1,1,1)", SL_CODE_UNSUPPORTED, "9 dimensions"},
        {"'<f4'", "(4294967296, 4294967296)", SL_CODE_UNSUPPORTED, "2^40"},
        {"'<f4'", "(1000000, 1000000)", SL_CODE_FORMAT, "truncated"},
        {"'<f4'", "(99999999999999999999,)", SL_CODE_FORMAT, "damaged"},
        {"'<f4'", "(-1,)", SL_CODE_FORMAT, "damaged"},
        {"'<f4'", "(1 2)", SL_CODE_FORMAT, "damaged"},
    };
    for (size_t i = 0; i < SL_COUNT_OF(cases); i++) {
        char header[200];
        (void)snprintf(header, sizeof header, "{'descr': %s, 'fortran_order': False, 'shape': %s}",
                       cases[i].type, cases[i].shape);
        proto file = npy(1, header, "12345678", 8);
        sl_value *value = NULL;
        assert_fails(read_bytes(file.bytes, file.size, &value), cases[i].code, cases[i].text);
        assert_null(value);
        proto_free(&file);
    }
}

static proto int16_tensor(void) {
    proto out = {0};
    proto_int(&out, 1, 2);
    proto_int(&out, 2, SL_INT16);
    proto_int(&out, 5, -3);
    proto_int(&out, 5, 300);
    return out;
}

static void reads_a_tensor_proto(void **state) {
    (void)state;
    assert_reads_as(int16_tensor(), "int16 [2]", (int16_t[]){-3, 300}, 4);
}

static void every_truncation_is_an_error(void **state) {
    (void)state;
    proto files[] = {int16_tensor(),
                     npy(2, "{'descr': '<i2', 'fortran_order': False, 'shape': (2,)}", "abcd", 4)};
    for (size_t i = 0; i < SL_COUNT_OF(files); i++) {
        for (size_t size = 0; size < files[i].size; size++) {
            sl_value *value = NULL;
            assert_fails(read_bytes(files[i].bytes, size, &value), SL_CODE_FORMAT, "sluice-test-");
            assert_null(value);
        }
        proto_free(&files[i]);
    }
}

static void names_other_kinds_of_file(void **state) {
    (void)state;
    sl_value *value = NULL;
    assert_fails(read_bytes("1, 2, 3\n", 8, &value), SL_CODE_FORMAT, "is a text file");
    assert_fails(read_bytes("PK\3\4....x.npy", 13, &value), SL_CODE_FORMAT, ".npz");
    assert_fails(read_bytes("", 0, &value), SL_CODE_FORMAT, "is empty");
}

static void writes_a_strided_value_as_numpy_would(void **state) {
    (void)state;
    int16_t data[] = {1, 2, 3, 4, 5};
    sl_value *value = NULL;
    assert_ok(sl_value_wrap(SL_INT16, 1, (int64_t[]){3}, (int64_t[]){-4}, &data[4], &value));
    temporary file = temporary_file("old", 3);
    assert_ok(sl_value_write(value, file.path));
    sl_value_release(value);

    char header[119], written[200];
    (void)snprintf(header, sizeof header, "%-117s\n",
                   "{'descr': '<i2', 'fortran_order': False, 'shape': (3,), }");
    proto expected = npy(1, header, (int16_t[]){5, 3, 1}, 6);
    FILE *stream = fopen(file.path, "rb");
    assert_true(stream && fread(written, 1, sizeof written, stream) == expected.size &&
                fclose(stream) == 0);
    assert_memory_equal(written, expected.bytes, expected.size);
    unlink(file.path);
    proto_free(&expected);
}

static void refuses_to_write_what_npy_cannot_hold(void **state) {
    (void)state;
    temporary file = temporary_file("", 0);
    sl_value *value = NULL;
    assert_ok(sl_value_create(SL_BFLOAT16, 0, NULL, &value));
    assert_fails(sl_value_write(value, file.path), SL_CODE_UNSUPPORTED, "bfloat16");
    sl_value_release(value);
    assert_ok(sl_value_wrap(SL_FLOAT32, 0, NULL, NULL, NULL, &value));
    assert_fails(sl_value_write(value, file.path), SL_CODE_ARGUMENT, "only a shape");
    sl_value_release(value);
    unlink(file.path);
}

/* Just over SL_LARGE_VALUE bytes of a 4-byte type. */
enum {
    PLANES = 3,
    ROWS = 211,
    COLUMNS = 419,
    COUNT = PLANES * ROWS * COLUMNS
};

/* As varints these take from one byte to ten. */
static int32_t element(size_t index) {
    return index % 7 == 3 ? -(int32_t)index : (int32_t)(index >> index % 19);
}

static proto large_npy(bool big_endian, bool fortran_order) {
    static uint32_t stored[COUNT];
    for (size_t n = 0; n < COUNT; n++) {
        size_t plane = n / COLUMNS / ROWS, row = n / COLUMNS % ROWS, column = n % COLUMNS;
        uint32_t bits = (uint32_t)element(n);
        stored[fortran_order ? (column * ROWS + row) * PLANES + plane : n] =
            big_endian ? __builtin_bswap32(bits) : bits;
    }
    char header[100];
    (void)snprintf(header, sizeof header,
                   "{'descr': '%ci4', 'fortran_order': %s, 'shape': (%d,%d,%d)}",
                   big_endian ? '>' : '<', fortran_order ? "True" : "False", PLANES, ROWS, COLUMNS);
    return npy(1, header, stored, sizeof stored);
}

/* `count` elements in packed pieces of up to `piece`. Floats are given the integers' bits. */
static proto large_proto(sl_dtype dtype, unsigned field, size_t piece, size_t count) {
    proto out = {0};
    proto_int(&out, 1, COUNT);
    proto_int(&out, 2, dtype);
    for (size_t first = 0; first < count; first += piece) {
        proto_begin(&out, field);
        for (size_t n = first; n < first + piece && n < count; n++) {
            if (field == 5) {
                proto_varint(&out, (uint64_t)(int64_t)element(n));
            } else {
                proto_raw(&out, &(int32_t){element(n)}, 4);
            }
        }
        proto_end(&out);
    }
    return out;
}

/* Consumes `file`. */
static sl_value *open_bytes(proto file) {
    temporary saved = temporary_file(file.bytes, file.size);
    sl_value *value = NULL;
    assert_ok(sl_value_open(saved.path, &value));
    unlink(saved.path);
    proto_free(&file);
    return value;
}

static void assert_run(const int32_t *found, size_t first, size_t count) {
    size_t same = 0;
    while (same < count && found[same] == element(first + same)) {
        same++;
    }
    assert_int_equal(same, count);
}

static void assert_file_has_the_elements(const char *path) {
    sl_value *value = NULL;
    assert_ok(sl_value_read(path, &value));
    assert_int_equal(sl_value_count(value), COUNT);
    assert_run(sl_value_data(value), 0, COUNT);
    sl_value_release(value);
}

/* Releases `value`. */
static void check_filed(sl_value *value, bool is_plain) {
    static int32_t found[COUNT];
    assert_null(sl_value_data(value));
    assert_int_equal(sl_value_can_stream(value), is_plain);
    if (is_plain) {
        assert_ok(sl_extent_read(sl_value_extent(value), 40, found, 400));
        assert_run(found, 10, 100);
    }
    assert_ok(sl_value_load(value, found));
    assert_run(found, 0, COUNT);
    const size_t runs[][2] = {{0, 1}, {5, 3}, {400, 200000}, {COLUMNS, 1000}, {COUNT - 9, 9}};
    for (size_t i = 0; i < SL_COUNT_OF(runs); i++) {
        memset(found, 0x55, sizeof found);
        assert_ok(sl_value_get(value, runs[i][0], runs[i][1], found));
        assert_run(found, runs[i][0], runs[i][1]);
        assert_int_equal(found[runs[i][1]], 0x55555555);
    }
    temporary copy = temporary_file("", 0);
    assert_ok(sl_value_write(value, copy.path));
    assert_file_has_the_elements(copy.path);
    unlink(copy.path);

    sl_value *plain = NULL;
    assert_ok(sl_value_copy_to_file(value, ".", &plain));
    assert_true(sl_value_can_stream(plain));
    assert_ok(sl_extent_read(sl_value_extent(plain), 0, found, sizeof found));
    assert_run(found, 0, COUNT);
    sl_value_release(plain);
    sl_value_release(value);
}

static void a_large_value_of_any_form_stays_in_its_file(void **state) {
    (void)state;
    size_t descriptors = count_descriptors();
    check_filed(open_bytes(large_npy(false, false)), true);
    check_filed(open_bytes(large_npy(true, false)), false);
    check_filed(open_bytes(large_npy(false, true)), false);
    check_filed(open_bytes(large_npy(true, true)), false);
    check_filed(open_bytes(large_proto(SL_INT32, 9, COUNT, COUNT)), true);
    check_filed(open_bytes(large_proto(SL_FLOAT32, 4, COUNT, COUNT)), true);
    check_filed(open_bytes(large_proto(SL_FLOAT32, 4, 777, COUNT)), false);
    check_filed(open_bytes(large_proto(SL_INT32, 5, COUNT, COUNT)), false);
    check_filed(open_bytes(large_proto(SL_INT32, 5, 777, COUNT)), false);
    assert_int_equal(count_descriptors(), descriptors);
}

static void only_a_value_over_the_threshold_stays_and_its_bools_are_normalised(void **state) {
    (void)state;
    static unsigned char bytes[SL_LARGE_VALUE + 1] = {0, 7, 1};
    for (int extra = 0; extra <= 1; extra++) {
        char header[100];
        (void)snprintf(header, sizeof header,
                       "{'descr': '|b1', 'fortran_order': False, 'shape': (%d,)}",
                       SL_LARGE_VALUE + extra);
        sl_value *value = open_bytes(npy(1, header, bytes, sizeof bytes));
        assert_int_equal(sl_value_data(value) == NULL, extra);
        assert_null(sl_value_extent(value));
        char found[3];
        assert_ok(sl_value_get(value, 0, 3, found));
        assert_memory_equal(found, "\0\1\1", 3);
        sl_value_release(value);
    }
}

static void the_wrong_number_of_varints_is_found_on_reading(void **state) {
    (void)state;
    static int32_t found[COUNT];
    for (size_t count = COUNT - 1; count <= COUNT + 1; count += 2) {
        sl_value *value = open_bytes(large_proto(SL_INT32, 5, 777, count));
        char text[40];
        (void)snprintf(text, sizeof text, "but holds %zu elements", count);
        assert_fails(sl_value_load(value, found), SL_CODE_FORMAT, text);
        assert_fails(sl_value_get(value, COUNT - 1, 1, found), SL_CODE_FORMAT, text);
        sl_value_release(value);
    }
}

static void an_opened_file_that_changes_gives_an_error(void **state) {
    (void)state;
    proto file = large_npy(false, false);
    temporary saved = temporary_file(file.bytes, file.size);
    sl_value *value = NULL;
    assert_ok(sl_value_open(saved.path, &value));
    assert_ok(sl_value_verify(value));
    assert_int_equal(truncate(saved.path, 1000), 0);
    int32_t found = 0;
    assert_fails(sl_value_verify(value), SL_CODE_IO, "has changed");
    assert_fails(sl_value_get(value, 0, 1, &found), SL_CODE_IO, "has changed");
    assert_fails(sl_value_get(value, COUNT - 1, 1, &found), SL_CODE_IO, saved.path);
    sl_value_release(value);
    unlink(saved.path);
    proto_free(&file);
}

static void copies_a_run_out_of_a_strided_value(void **state) {
    (void)state;
    int16_t data[] = {1, 2, 3, 4, 5, 6}, found[4];
    sl_value *value = NULL;
    assert_ok(sl_value_wrap(SL_INT16, 2, (int64_t[]){3, 2}, (int64_t[]){-2, 6}, &data[2], &value));
    assert_ok(sl_value_get(value, 1, 4, found));
    assert_memory_equal(found, ((int16_t[]){6, 2, 5, 1}), sizeof found);
    assert_fails(sl_value_get(value, 3, 4, found), SL_CODE_ARGUMENT, "within int16 [3,2]");
    assert_fails(sl_value_get(value, SIZE_MAX, 2, found), SL_CODE_ARGUMENT, "within");
    sl_value_release(value);
}

static void fill_in_order(void *context, size_t count, void *elements) {
    size_t *next = context;
    for (size_t i = 0; i < count; i++) {
        ((int32_t *)elements)[i] = element((*next)++);
    }
}

static sl_value *private_value(const char *folder) {
    sl_value *value = NULL;
    assert_ok(sl_value_create_in_file(SL_INT32, 1, (int64_t[]){COUNT}, folder, fill_in_order,
                                      &(size_t){0}, &value));
    return value;
}

static void a_private_value_is_moved_into_place_once_and_then_copied(void **state) {
    (void)state;
    temporary first = temporary_file("old", 3), second = temporary_file("old", 3), folder = first;
    *strrchr(folder.path, '/') = '\0';
    check_filed(private_value(folder.path), true);

    sl_value *value = private_value(folder.path);
    assert_true(unlink(first.path) == 0 && chmod(second.path, 0604) == 0);
    mode_t mask = umask(027);
    assert_ok(sl_value_write(value, first.path));
    assert_ok(sl_value_write(value, second.path));
    umask(mask);
    struct stat own = {0}, moved = {0}, copied = {0};
    assert_true(fstat(sl_value_extent(value)->descriptor, &own) == 0 &&
                stat(first.path, &moved) == 0 && stat(second.path, &copied) == 0);
    assert_int_equal(moved.st_ino, own.st_ino);
    assert_int_not_equal(copied.st_ino, own.st_ino);
    assert_int_equal(moved.st_mode & 0777, 0640);
    assert_int_equal(copied.st_mode & 0777, 0604);
    assert_file_has_the_elements(first.path);
    assert_file_has_the_elements(second.path);
    assert_int_equal(truncate(first.path, 0), 0);
    assert_fails(sl_value_verify(value), SL_CODE_IO, "has changed");
    sl_value_release(value);
    unlink(first.path);
    unlink(second.path);
}

static void a_private_value_takes_the_permissions_of_the_file_it_replaces(void **state) {
    (void)state;
    temporary old = temporary_file("old", 3), folder = old;
    *strrchr(folder.path, '/') = '\0';
    sl_value *value = private_value(folder.path);
    assert_int_equal(chmod(old.path, 0604), 0);
    assert_ok(sl_value_write(value, old.path));
    struct stat own = {0}, moved = {0};
    assert_true(fstat(sl_value_extent(value)->descriptor, &own) == 0 &&
                stat(old.path, &moved) == 0);
    assert_int_equal(moved.st_ino, own.st_ino);
    assert_int_equal(moved.st_mode & 0777, 0604);
    sl_value_release(value);
    unlink(old.path);
}

static void a_private_value_is_copied_from_another_file_system(void **state) {
    (void)state;
    if (access("/dev/shm", W_OK) != 0) {
        skip();
    }
    check_filed(private_value("/dev/shm"), true);
}

static void a_size_limit_fails_the_write_and_keeps_the_old_file(void **state) {
    (void)state;
    temporary file = temporary_file("old", 3);
    sl_value *value = NULL;
    assert_ok(sl_value_create(SL_INT32, 1, (int64_t[]){COUNT}, &value));
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){COUNT, before.rlim_max}), 0);
    sl_status status = sl_value_write(value, file.path);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_fails(status, SL_CODE_IO, "ulimit -f");
    struct stat kept = {0};
    assert_true(stat(file.path, &kept) == 0 && kept.st_size == 3);
    sl_value_release(value);
    unlink(file.path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_version_and_spelling_of_the_header),
        cmocka_unit_test(reorders_big_endian_fortran_arrays),
        cmocka_unit_test(names_what_is_wrong_with_a_header),
        cmocka_unit_test(reads_a_tensor_proto),
        cmocka_unit_test(every_truncation_is_an_error),
        cmocka_unit_test(names_other_kinds_of_file),
        cmocka_unit_test(writes_a_strided_value_as_numpy_would),
        cmocka_unit_test(refuses_to_write_what_npy_cannot_hold),
        cmocka_unit_test(a_large_value_of_any_form_stays_in_its_file),
        cmocka_unit_test(only_a_value_over_the_threshold_stays_and_its_bools_are_normalised),
        cmocka_unit_test(the_wrong_number_of_varints_is_found_on_reading),
        cmocka_unit_test(an_opened_file_that_changes_gives_an_error),
        cmocka_unit_test(copies_a_run_out_of_a_strided_value),
        cmocka_unit_test(a_private_value_is_moved_into_place_once_and_then_copied),
        cmocka_unit_test(a_private_value_takes_the_permissions_of_the_file_it_replaces),
        cmocka_unit_test(a_private_value_is_copied_from_another_file_system),
        cmocka_unit_test(a_size_limit_fails_the_write_and_keeps_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
