/* Reading .npy and TensorProto files, and writing .npy files. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/value.h"
#include "support/check.h"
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
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
