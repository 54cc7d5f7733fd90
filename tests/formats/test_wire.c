/* The protobuf wire reader. */
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "formats/wire.h"
#include "support/check.h"
#include "support/proto.h"

static sl_status first_field(const void *bytes, size_t size, size_t end, sl_field *field) {
    sl_file file;
    sl_file_wrap(&file, "bytes", bytes, size);
    sl_wire wire = {.file = &file};
    return sl_wire_next(&wire, &(sl_range){0, end}, field);
}

static sl_status gather(const proto *message, sl_numbers *numbers) {
    sl_file file;
    sl_file_wrap(&file, "bytes", message->bytes, message->size);
    sl_wire wire = {.file = &file};
    return sl_wire_gather_numbers(&wire, (sl_range){0, message->size}, numbers);
}

static void decodes_the_examples_in_the_protobuf_guide(void **state) {
    (void)state;
    sl_field field;
    assert_ok(first_field("\x08\x96\x01", 3, 3, &field));
    assert_int_equal(field.key, SL_VARINT(1));
    assert_int_equal(field.value, 150);
    assert_ok(first_field("\x12\x07testing", 9, 9, &field));
    assert_int_equal(field.key, SL_BYTES(2));
    assert_int_equal(field.range.at, 2);
    assert_int_equal(field.range.end, 9);
    assert_ok(first_field("\x08\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", 11, 11, &field));
    assert_true((int64_t)field.value == -2);
}

static void refuses_malformed_fields(void **state) {
    (void)state;
    static const struct {
        const char *bytes;
        size_t size, end;
        const char *text;
    } cases[] = {
        {"\x08\x96", 2, 2, "truncated"},
        {"\x0d\x01\x02", 3, 3, "truncated"},
        {"\x12\x07testing", 9, 8, "past the end of its message"},
        {"\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", 11, 11, "truncated"},
        {"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", 12, 12, "no end"},
        {"\x00\x00", 2, 2, "impossible number"},
        {"\x88\x80\x80\x80\x10\x00", 6, 6, "impossible number"},
        {"\x0b\x00", 2, 2, "unknown encoding"},
    };
    for (size_t i = 0; i < SL_COUNT_OF(cases); i++) {
        sl_field field;
        assert_fails(first_field(cases[i].bytes, cases[i].size, cases[i].end, &field),
                     SL_CODE_FORMAT, cases[i].text);
    }
}

static void joins_packed_and_unpacked_numbers_across_windows(void **state) {
    (void)state;
    static int64_t expected[3000], found[SL_COUNT_OF(expected)];
    uint64_t seed = 1;
    proto message = {0};
    for (size_t i = 0; i < SL_COUNT_OF(expected); i++) {
        expected[i] = (int64_t)(random_next(&seed) >> i % 64);
    }
    for (size_t i = 0; i < SL_COUNT_OF(expected); i += 1000) {
        proto_int(&message, 3, expected[i]);
        proto_int(&message, 4, 99);
        proto_begin(&message, 3);
        for (size_t k = 1; k < 1000; k++) {
            proto_varint(&message, (uint64_t)expected[i + k]);
        }
        proto_end(&message);
    }
    sl_numbers numbers = {
        .key = SL_VARINT(3), .dtype = SL_INT64, .items = found, .capacity = SL_COUNT_OF(found)};
    assert_ok(gather(&message, &numbers));
    assert_int_equal(numbers.count, SL_COUNT_OF(expected));
    assert_memory_equal(found, expected, sizeof expected);
    proto_free(&message);
}

static void counts_numbers_that_it_has_no_room_for(void **state) {
    (void)state;
    proto message = {0};
    proto_float(&message, 1, 1);
    proto_bytes(&message, 1, (float[]){2, 3, 4}, 3 * sizeof(float));
    proto_float(&message, 1, 5);
    float found[] = {0, 0, -1};
    sl_numbers numbers = {.key = SL_FIXED32(1), .dtype = SL_FLOAT32, .items = found, .capacity = 2};
    assert_ok(gather(&message, &numbers));
    assert_int_equal(numbers.count, 5);
    assert_true(found[0] == 1 && found[1] == 2 && found[2] == -1);
    proto_bytes(&message, 1, "abcde", 5);
    assert_fails(gather(&message, &numbers), SL_CODE_FORMAT, "middle of a number");
    proto_free(&message);
}

static void jumps_over_a_large_field(void **state) {
    (void)state;
    static const char payload[1 << 20];
    proto message = {0};
    proto_bytes(&message, 1, payload, sizeof payload);
    proto_int(&message, 2, 7);
    temporary written = temporary_file(message.bytes, message.size);
    atomic_uint_least64_t bytes_read = 0;
    sl_file file;
    assert_ok(sl_file_open(&file, written.path, &bytes_read));
    sl_wire wire = {.file = &file};
    sl_range rest = {0, message.size};
    sl_field field;
    assert_ok(sl_wire_next(&wire, &rest, &field));
    assert_ok(sl_wire_next(&wire, &rest, &field));
    assert_int_equal(field.value, 7);
    assert_in_range(bytes_read, 1, 2 * SL_WIRE_WINDOW);
    sl_file_close(&file);
    unlink(written.path);
    proto_free(&message);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_the_examples_in_the_protobuf_guide),
        cmocka_unit_test(refuses_malformed_fields),
        cmocka_unit_test(joins_packed_and_unpacked_numbers_across_windows),
        cmocka_unit_test(counts_numbers_that_it_has_no_room_for),
        cmocka_unit_test(jumps_over_a_large_field),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
