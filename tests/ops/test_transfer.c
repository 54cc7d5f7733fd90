/* Copying regions between memory and files, against plain index arithmetic. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/file.h"
#include "memory/constant.h"
#include "memory/spill.h"
#include "ops/move/transfer.h"
#include "support/check.h"

enum {
    OFFSET = 24, /* bytes before the tensor in its file */
    UNTOUCHED = 0xee
};

typedef struct prepared {
    sl_tensor input, output;
    const sl_tensor *inputs[1];
    sl_tensor *outputs[1];
    sl_transfer params;
    sl_call call;
    sl_work work;
} prepared;

static void prepare(prepared *made, const sl_op *op, const sl_tensor *file, const sl_tensor *memory,
                    uint64_t offset) {
    bool writes = op == &sl_op_write;
    *made = (prepared){.input = writes ? *memory : *file, .params.offset = offset};
    made->inputs[0] = &made->input;
    made->outputs[0] = &made->output;
    made->call = (sl_call){.op = op,
                           .params = &made->params,
                           .input_count = 1,
                           .output_count = 1,
                           .inputs = made->inputs,
                           .outputs = made->outputs};
    assert_ok(sl_kernels_select(&made->call.kernels));
    assert_ok(op->infer(&made->call));
    assert_true(sl_tensor_same_dims(&made->output, memory));
    made->output = writes ? *file : *memory;
    made->work = (sl_work){.output = &made->output, .threads = 2};
    assert_ok(op->prepare(&made->call, &made->work));
    assert_int_equal(made->work.cut_count, memory->rank);
    assert_in_range(made->work.scratch_bytes, 0,
                    sl_tensor_same_layout(file, memory) ? 0 : 128 * SL_KIB);
}

/* `file` is an extent or a constant, as the operator takes. */
static sl_status run_part(const prepared *made, const sl_region *part, void *file, void *memory) {
    bool writes = made->call.op == &sl_op_write;
    sl_job job = {.call = &made->call,
                  .inputs = (const void *[]){writes ? memory : file},
                  .outputs = (void *[]){writes ? file : memory},
                  .scratch = made->work.scratch_bytes ? malloc(made->work.scratch_bytes) : NULL,
                  .stored = file,
                  .stored_offset = (int64_t)made->params.offset};
    sl_work work = sl_work_narrow(&made->work, part);
    sl_status status = SL_OK;
    for (size_t i = 0; !status && i < sl_work_tile_count(&work); i++) {
        status = sl_work_tile(&work, part, i, &job.region) ? job.call->op->run(&job) : SL_OK;
    }
    free(job.scratch);
    return status;
}

static int64_t below(uint64_t *seed, int64_t limit) {
    return (int64_t)(random_next(seed) % (uint64_t)limit);
}

static void shuffle_strides(uint64_t *seed, sl_tensor *tensor) {
    int order[SL_MAX_RANK] = {0};
    for (int axis = 0; axis < tensor->rank; axis++) {
        int other = (int)below(seed, axis + 1);
        order[axis] = order[other];
        order[other] = axis;
    }
    sl_tensor_set_order(tensor, order);
}

/* Some are several times the size of scratch. */
static sl_tensor random_tensor(uint64_t *seed) {
    static const sl_dtype types[] = {SL_UINT8, SL_FLOAT16, SL_FLOAT32, SL_FLOAT32, SL_INT64};
    sl_tensor tensor = {.dtype = types[below(seed, 5)], .rank = (int)below(seed, 5)};
    int64_t room = below(seed, 3) ? 2000 : 300000;
    for (int axis = 0; axis < tensor.rank; axis++) {
        bool takes_rest = axis == tensor.rank - 1 || below(seed, 6) == 0;
        tensor.dims[axis] = 1 + below(seed, takes_rest ? room : sl_min(room, 40));
        room /= tensor.dims[axis];
    }
    shuffle_strides(seed, &tensor);
    return tensor;
}

static sl_region random_part(uint64_t *seed, const sl_work *work) {
    sl_region part = sl_region_whole(work->output);
    for (const sl_cut *cut = work->cuts; cut < work->cuts + work->cut_count; cut++) {
        int64_t size = part.count[cut->axis];
        if (below(seed, 3) == 0) {
            part.start[cut->axis] = below(seed, size) / cut->grain * cut->grain;
            part.count[cut->axis] = 1 + below(seed, size - part.start[cut->axis]);
        }
    }
    return part;
}

static char *random_bytes(uint64_t *seed, size_t bytes) {
    uint64_t *words = malloc(bytes + sizeof *words);
    for (size_t i = 0; i * sizeof *words < bytes; i++) {
        words[i] = random_next(seed);
    }
    return (char *)words;
}

static char *untouched(size_t bytes) {
    return memset(malloc(bytes), UNTOUCHED, bytes);
}

/* What a copy of `part` makes of untouched memory. */
static char *expected_copy(const sl_region *part, const sl_tensor *to, const sl_tensor *from,
                           const char *source) {
    char *expected = untouched(sl_tensor_bytes(to));
    int64_t size = (int64_t)sl_dtype_bytes(to->dtype);
    int64_t count = 1;
    for (int axis = 0; axis < to->rank; axis++) {
        count *= part->count[axis];
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t rest = i, to_at = 0, from_at = 0;
        for (int axis = 0; axis < to->rank; rest /= part->count[axis++]) {
            int64_t index = part->start[axis] + rest % part->count[axis];
            to_at += index * to->strides[axis];
            from_at += index * from->strides[axis];
        }
        memcpy(expected + to_at * size, source + from_at * size, (size_t)size);
    }
    return expected;
}

static sl_extent new_file(sl_spill *spill, size_t bytes) {
    sl_extent extent;
    assert_ok(sl_spill_init(spill, NULL, false));
    assert_ok(sl_spill_create(spill, P_tmpdir, OFFSET + bytes, &extent));
    return extent;
}

static void check_random_transfer(uint64_t seed, const sl_op *op) {
    sl_tensor memory = random_tensor(&seed), file = memory;
    shuffle_strides(&seed, &file);
    prepared made;
    prepare(&made, op, &file, &memory, OFFSET);
    sl_region part = random_part(&seed, &made.work);
    size_t bytes = sl_tensor_bytes(&memory);
    char *source = random_bytes(&seed, bytes), *found = untouched(bytes);
    char *expected = expected_copy(&part, &made.output, &made.input, source);

    bool writes = op == &sl_op_write;
    sl_spill spill;
    sl_extent extent = new_file(&spill, bytes);
    assert_int_equal(pwrite(extent.descriptor, writes ? found : source, bytes, OFFSET), bytes);
    assert_ok(run_part(&made, &part, &extent, writes ? source : found));
    assert_true(!writes || pread(extent.descriptor, found, bytes, OFFSET) == (ssize_t)bytes);
    assert_true(memcmp(found, expected, bytes) == 0);
    sl_extent_close(&extent);
    free(source);
    free(found);
    free(expected);
}

static void reads_only_its_region_between_any_two_orders(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 400; seed++) {
        check_random_transfer(seed, &sl_op_read);
    }
}

static void writes_only_its_region_between_any_two_orders(void **state) {
    (void)state;
    for (uint64_t seed = 1000; seed < 1400; seed++) {
        check_random_transfer(seed, &sl_op_write);
    }
}

/* Reverses, spreads, overlaps and broadcasts axes. Gives how many elements the view reaches. */
static int64_t distort(uint64_t *seed, sl_tensor *view, int64_t *offset) {
    static const int64_t factors[] = {1, 1, 1, -1, 0, 2, -3};
    shuffle_strides(seed, view);
    int64_t reach = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        view->strides[axis] *= factors[below(seed, SL_COUNT_OF(factors))];
        view->strides[axis] += below(seed, 8) == 0 && view->dims[axis] < 100 ? 700 : 0;
        int64_t span = (view->dims[axis] - 1) * view->strides[axis];
        reach += llabs(span);
        *offset += sl_max(-span, 0);
    }
    return reach;
}

static void reads_any_view_of_a_constant(void **state) {
    (void)state;
    for (uint64_t round = 0; round < 600; round++) {
        uint64_t seed = round;
        sl_tensor memory = random_tensor(&seed), view = memory;
        int64_t offset = 0, reach = distort(&seed, &view, &offset);
        sl_file file;
        sl_constant constant = {.file = &file, .stored = view.dtype};
        assert_ok(sl_tensor_make(view.dtype, 1, &reach, &constant.tensor));
        char *source = random_bytes(&seed, sl_tensor_bytes(&constant.tensor));
        sl_file_wrap(&file, "model", source, sl_tensor_bytes(&constant.tensor));

        prepared made;
        prepare(&made, &sl_op_read_constant, &view, &memory, (uint64_t)offset);
        sl_region part = random_part(&seed, &made.work);
        char *found = untouched(sl_tensor_bytes(&memory));
        char *expected = expected_copy(&part, &memory, &view,
                                       source + (size_t)offset * sl_dtype_bytes(view.dtype));
        assert_ok(run_part(&made, &part, &constant, found));
        assert_true(memcmp(found, expected, sl_tensor_bytes(&memory)) == 0);
        free(source);
        free(found);
        free(expected);
    }
}

/* Reads and writes so far; -1 where the kernel does not count them. */
static int64_t count_calls(void) {
    char text[512];
    if (!sl_os_read_text("/proc/self/io", text, sizeof text) || !strstr(text, "syscw: ")) {
        return -1;
    }
    return strtoll(strstr(text, "syscr: ") + 7, NULL, 10) +
           strtoll(strstr(text, "syscw: ") + 7, NULL, 10);
}

static int64_t bytes_per_call(const sl_op *op, int64_t channels, bool file_is_channels_last) {
    sl_tensor file, memory;
    assert_ok(sl_tensor_make(SL_FLOAT32, 4, (int64_t[]){1, channels, 64, 1024}, &file));
    memory = file;
    sl_tensor_set_channels_last(&memory);
    prepared made;
    prepare(&made, op, file_is_channels_last ? &memory : &file, &memory, OFFSET);
    sl_spill spill;
    sl_extent extent = new_file(&spill, sl_tensor_bytes(&file));
    char *data = untouched(sl_tensor_bytes(&file));
    sl_region band = {.start = {0, 0, 16, 0}, .count = {1, channels, 32, 1024}};
    int64_t before = count_calls();
    assert_ok(run_part(&made, &band, &extent, data));
    int64_t calls = count_calls() - before;
    sl_extent_close(&extent);
    free(data);
    return (int64_t)sl_tensor_bytes(&file) / 2 / sl_max(calls, 1);
}

static void moves_a_band_of_an_image_in_few_calls(void **state) {
    (void)state;
    if (count_calls() < 0) {
        skip();
    }
    const sl_op *ops[] = {&sl_op_read, &sl_op_write};
    for (size_t i = 0; i < SL_COUNT_OF(ops); i++) {
        assert_in_range(bytes_per_call(ops[i], 32, true), 128 * SL_KIB, INT64_MAX);
        assert_in_range(bytes_per_call(ops[i], 32, false), 8 * SL_KIB, INT64_MAX);
        assert_in_range(bytes_per_call(ops[i], 3, false), 8 * SL_KIB, INT64_MAX);
    }
}

static void a_failed_read_names_the_file(void **state) {
    (void)state;
    sl_tensor tensor;
    assert_ok(sl_tensor_make(SL_FLOAT32, 1, (int64_t[]){8}, &tensor));
    prepared made;
    prepare(&made, &sl_op_read, &tensor, &tensor, OFFSET);
    sl_spill spill;
    sl_extent extent = new_file(&spill, sl_tensor_bytes(&tensor));
    assert_int_equal(ftruncate(extent.descriptor, OFFSET), 0);
    sl_region whole = sl_region_whole(&tensor);
    assert_fails(run_part(&made, &whole, &extent, (float[8]){0}), SL_CODE_IO,
                 "file in " P_tmpdir ": has become shorter");
    sl_extent_close(&extent);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_only_its_region_between_any_two_orders),
        cmocka_unit_test(writes_only_its_region_between_any_two_orders),
        cmocka_unit_test(reads_any_view_of_a_constant),
        cmocka_unit_test(moves_a_band_of_an_image_in_few_calls),
        cmocka_unit_test(a_failed_read_names_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
