/* Writes one-node models, and supplies the operators in them. */
#include "support/stage.h"

#include <stdio.h>
#include <string.h>

#include "support/process.h"

static const char *const operator_names[STAGE_KINDS] = {"MatMul", "Hook", "Block", "Pending"};

/* Field numbers are those of onnx.proto. */
static void write_port(proto *out, unsigned field, const char *name) {
    proto_begin(out, field);
    proto_string(out, 1, name);
    proto_begin(out, 2); /* type */
    proto_begin(out, 1); /* tensor_type */
    proto_int(out, 1, SL_FLOAT32);
    proto_begin(out, 2); /* shape */
    for (int axis = 0; axis < 2; axis++) {
        proto_begin(out, 1);
        proto_int(out, 1, axis ? STAGE_WIDTH : 1);
        proto_end(out);
    }
    for (int level = 0; level < 4; level++) {
        proto_end(out);
    }
}

static void write_weight(proto *out) {
    float weight[STAGE_WIDTH][STAGE_WIDTH] = {{0}};
    for (int row = 0; row < STAGE_WIDTH; row++) {
        weight[row][STAGE_WIDTH - 1 - row] = 1;
    }
    proto_begin(out, 5);
    proto_int(out, 1, STAGE_WIDTH);
    proto_int(out, 1, STAGE_WIDTH);
    proto_int(out, 2, SL_FLOAT32);
    proto_string(out, 8, "w");
    proto_bytes(out, 9, weight, sizeof weight);
    proto_end(out);
}

temporary stage_file(stage_kind kind) {
    proto out = {0};
    proto_int(&out, 1, 8); /* ir_version */
    proto_begin(&out, 7);  /* graph */
    proto_begin(&out, 1);  /* node */
    proto_string(&out, 1, "x");
    if (kind == STAGE_PRODUCT) {
        proto_string(&out, 1, "w");
    }
    proto_string(&out, 2, "y");
    proto_string(&out, 3, "only");
    proto_string(&out, 4, operator_names[kind]);
    proto_string(&out, 7, kind == STAGE_PRODUCT ? "" : "stage");
    proto_end(&out);
    if (kind == STAGE_PRODUCT) {
        write_weight(&out);
    }
    write_port(&out, 11, "x");
    write_port(&out, 12, "y");
    proto_end(&out);
    for (int i = 0; i < 2; i++) {
        proto_begin(&out, 8); /* opset_import */
        proto_string(&out, 1, i ? "stage" : "");
        proto_int(&out, 2, i ? 1 : 17);
        proto_end(&out);
    }
    temporary file = temporary_file(out.bytes, out.size);
    proto_free(&out);
    return file;
}

static void pass_on(void *const *addresses) {
    memcpy(addresses[1], addresses[0], STAGE_WIDTH * sizeof(float));
}

static sl_status run_hook(void *context, const sl_operation *operation, void *const *addresses) {
    (void)operation;
    stage *self = context;
    pass_on(addresses);
    return self->hook ? self->hook(self) : SL_OK;
}

static sl_status run_block(void *context, const sl_operation *operation, void *const *addresses) {
    (void)operation;
    stage *self = context;
    latch_raise(&self->entered);
    latch_await(&self->gate, 1);
    pass_on(addresses);
    return SL_OK;
}

static void start_pending(void *context, const sl_operation *operation, void *const *addresses,
                          sl_completion *completion) {
    (void)operation;
    stage *self = context;
    pass_on(addresses);
    pthread_mutex_lock(&self->lock);
    REQUIRE(self->pending_count < STAGE_MOST_PENDING);
    self->pending[self->pending_count++] = completion;
    pthread_mutex_unlock(&self->lock);
    latch_raise(&self->entered);
}

void stage_finish(stage *self) {
    pthread_mutex_lock(&self->lock);
    REQUIRE(self->finished_count < self->pending_count);
    sl_completion *oldest = self->pending[self->finished_count++];
    pthread_mutex_unlock(&self->lock);
    sl_completion_finish(oldest, SL_OK);
}

static void require_ok(sl_status status) {
    if (status) {
        fail_process(sl_status_message(status), __FILE__, __LINE__);
    }
}

void stage_open(stage *self, sl_runtime_options options) {
    *self = (stage){
        .entered = LATCH_INITIALIZER, .gate = LATCH_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
    options.size = sizeof options;
    options.threads = options.threads ? options.threads : 2;
    require_ok(sl_runtime_create(&options, &self->runtime));
    for (stage_kind kind = STAGE_HOOK; kind < STAGE_KINDS; kind++) {
        sl_operator definition = {.size = sizeof definition,
                                  .name = operator_names[kind],
                                  .domain = "stage",
                                  .context = self};
        if (kind == STAGE_PENDING) {
            definition.start = start_pending;
        } else {
            definition.run = kind == STAGE_HOOK ? run_hook : run_block;
        }
        require_ok(sl_runtime_add_operator(self->runtime, &definition));
    }
    for (stage_kind kind = STAGE_PRODUCT; kind < STAGE_KINDS; kind++) {
        temporary file = stage_file(kind);
        require_ok(sl_model_load(self->runtime, file.path, NULL, &self->models[kind]));
        REQUIRE(remove(file.path) == 0);
    }
    require_ok(sl_value_create(SL_FLOAT32, 2, (int64_t[]){1, STAGE_WIDTH}, &self->x));
    for (int i = 0; i < STAGE_WIDTH; i++) {
        ((float *)sl_value_data(self->x))[i] = (float)i;
    }
}

void stage_release_handles(stage *self) {
    for (size_t kind = 0; kind < STAGE_KINDS; kind++) {
        sl_model_release(self->models[kind]);
        self->models[kind] = NULL;
    }
    sl_runtime *runtime = self->runtime;
    self->runtime = NULL;
    sl_runtime_release(runtime);
}

void stage_close(stage *self) {
    stage_release_handles(self);
    sl_value_release(self->x);
}

sl_status stage_run(const stage *self, sl_model *model, sl_run_options options) {
    options.size = sizeof options;
    return sl_model_run(model, &(sl_input){"x", self->x}, 1, NULL, &options);
}

bool stage_computes_product(const stage *self, sl_model *model) {
    sl_run_options options = {.size = sizeof options, .warm = true};
    sl_value *y = NULL;
    bool right = !code_of(sl_model_run(model, &(sl_input){"x", self->x}, 1, &y, &options));
    for (int i = 0; right && i < STAGE_WIDTH; i++) {
        right = ((const float *)sl_value_data(y))[i] == (float)(STAGE_WIDTH - 1 - i);
    }
    sl_value_release(y);
    return right;
}

sl_stats stage_stats(const stage *self) {
    sl_stats stats = {.size = sizeof stats};
    sl_runtime_stats(self->runtime, &stats);
    return stats;
}

static void record_run(void *context, sl_run *run, sl_status status) {
    static atomic_size_t answers;
    answer *self = context;
    if (self->then) {
        self->then(self, run);
    }
    self->order = ++answers;
    self->code = sl_status_code(status);
    self->run_id = run ? sl_run_id(run) : 0;
    (void)snprintf(self->message, sizeof self->message, "%s", sl_status_message(status));
    pthread_getname_np(pthread_self(), self->thread, sizeof self->thread);
    REQUIRE(latch_raise(&self->calls) == 1);
}

void answer_record(void *context, sl_status status) {
    record_run(context, NULL, status);
}

void answer_deletion(void *context) {
    record_run(context, NULL, SL_OK);
}

sl_code answer_await(answer *self) {
    latch_await(&self->calls, 1);
    return self->code;
}

sl_status stage_submit(const stage *self, sl_model *model, sl_run_options options, answer *reply,
                       sl_run **run) {
    options.size = sizeof options;
    sl_submission submission = {.size = sizeof submission,
                                .inputs = &(sl_input){"x", self->x},
                                .input_count = 1,
                                .callback = reply ? record_run : NULL,
                                .context = reply};
    return sl_model_submit(model, &submission, &options, run);
}

sl_code code_of(sl_status status) {
    sl_code code = sl_status_code(status);
    sl_status_release(status);
    return code;
}
