/* A joined run that fails is made again for each of its members, so that none fails for another. */
#include "batches.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/system.h"
#include "datatypes.h"

struct batch {
    batcher *owner;
    TAILQ_ENTRY(batch) link; /* until it is finished */
    bool is_finished;
    size_t references; /* one until it is finished, and one for each member that has its outputs */
    served *model;
    TAILQ_HEAD(, member) members;
    double closes_ms;
    int64_t rows; /* of its members; once it is joined, of the run */

    sl_input *joined; /* owned copies; NULL while it runs on one member's own inputs */
    size_t joined_count;
    claim input_memory;
    sl_run *run; /* NULL while it is open to more members */
    job ending;

    /* These belong to the run until it has ended. */
    claim output_memory;
    fault failure;

    sl_value *outputs[];
};

static size_t output_count(const batch *self) {
    return sl_model_describe(self->model->model)->output_count;
}

static size_t bytes_of(const sl_value *value) {
    return sl_value_count(value) * sl_dtype_bytes(sl_value_dtype(value));
}

/* The first dimension that all of a member's inputs have; 0 if there is none. */
static int64_t rows_of(const member *self) {
    int64_t rows = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        const sl_value *value = self->inputs[i].value;
        if (sl_value_rank(value) == 0 || (i > 0 && sl_value_dims(value)[0] != rows)) {
            return 0;
        }
        rows = sl_value_dims(value)[0];
    }
    return rows;
}

static void release_joined(batch *self) {
    for (size_t i = 0; i < self->joined_count; i++) {
        sl_value_release((sl_value *)self->joined[i].value);
    }
    self->joined_count = 0;
    claim_release(&self->input_memory);
}

static void unreference(batch *self) {
    if (--self->references > 0) {
        return;
    }
    for (size_t i = 0; i < output_count(self); i++) {
        sl_value_release(self->outputs[i]);
    }
    claim_release(&self->output_memory);
    served_release(self->model);
    free(self->joined);
    free(self);
}

static void mark_finished(batch *self) {
    TAILQ_REMOVE(&self->owner->unfinished, self, link);
    self->is_finished = true;
    sl_run_release(self->run);
    self->run = NULL;
    release_joined(self);
}

static member *take_member(batch *self) {
    member *first = TAILQ_FIRST(&self->members);
    if (first) {
        TAILQ_REMOVE(&self->members, first, link);
        first->batch = NULL;
    }
    return first;
}

static void run_alone(member *self, batcher *to);

static void finish_failed(batch *self) {
    mark_finished(self);
    for (member *each; (each = take_member(self));) {
        if (self->joined) {
            run_alone(each, self->owner);
        } else {
            *each->failure = self->failure;
            each->ended(each);
        }
    }
    unreference(self);
}

static void finish_succeeded(batch *self) {
    mark_finished(self);
    self->owner->joined_runs += self->joined != NULL;
    for (member *each; (each = take_member(self));) {
        self->owner->joined_requests += self->joined != NULL;
        each->batch = self;
        self->references++;
        each->ended(each);
    }
    unreference(self);
}

static bool take_outputs(batch *self) {
    bool usable = fault_unless_ok(&self->failure, sl_run_wait(self->run, 0));
    for (size_t i = 0; usable && i < output_count(self); i++) {
        const sl_value *value = self->outputs[i] = sl_run_take_output(self->run, i);
        usable =
            !self->joined || (sl_value_kind(value) == SL_KIND_TENSOR && sl_value_rank(value) > 0 &&
                              sl_value_dims(value)[0] == self->rows);
    }
    return usable;
}

static void end_run(job *ending) {
    batch *self = CONTAINER_OF(ending, batch, ending);
    self->model->used_ms = now_ms();
    if (take_outputs(self)) {
        finish_succeeded(self);
    } else {
        finish_failed(self);
    }
}

/* On the Runtime's callback thread. */
static void post_ending(void *context, sl_run *run, sl_status status) {
    (void)run;
    (void)status;
    batch *self = context;
    loop_post(self->owner->loop, &self->ending);
}

/* On a thread of the run's. */
static bool claim_outputs(void *context, size_t bytes) {
    batch *self = context;
    claim *memory = &self->output_memory;
    if (bytes <= memory->bytes || claim_more(memory, bytes - memory->bytes, &self->failure)) {
        return true;
    }
    fault_within(&self->failure, "the outputs of", self->model->name);
    return false;
}

static bool join_input(batch *self, size_t index) {
    const sl_input *model = &TAILQ_FIRST(&self->members)->inputs[index];
    int rank = sl_value_rank(model->value);
    int64_t dims[SL_MAX_RANK];
    memcpy(dims, sl_value_dims(model->value), (size_t)rank * sizeof *dims);
    size_t bytes = bytes_of(model->value) / (size_t)dims[0] * (size_t)self->rows;
    dims[0] = self->rows;
    sl_value *value = NULL;
    if (!claim_more(&self->input_memory, bytes + page_bytes(), &self->failure) ||
        !fault_unless_ok(&self->failure,
                         sl_value_create(sl_value_dtype(model->value), rank, dims, &value))) {
        return false;
    }
    self->joined[self->joined_count++] = (sl_input){model->name, value};
    char *to = sl_value_data(value);
    const member *each;
    TAILQ_FOREACH(each, &self->members, link) {
        const sl_value *part = each->inputs[index].value;
        to = bytes > 0 ? mempcpy(to, sl_value_data(part), bytes_of(part)) : to;
    }
    return true;
}

static bool join(batch *self) {
    size_t count = TAILQ_FIRST(&self->members)->input_count;
    self->joined = calloc(count, sizeof *self->joined);
    bool joined = self->joined || REFUSE_OUT_OF_MEMORY(&self->failure);
    for (size_t i = 0; joined && i < count; i++) {
        joined = join_input(self, i);
    }
    int64_t row = 0;
    member *each;
    TAILQ_FOREACH(each, &self->members, link) {
        each->first_row = row;
        row += rows_of(each);
    }
    return joined;
}

/* A joined run has no deadline of its own: it is cancelled when its last member leaves. */
static bool submit(batch *self) {
    self->model->used_ms = now_ms();
    const member *first = TAILQ_FIRST(&self->members);
    sl_submission submission = {.size = sizeof submission,
                                .inputs = self->joined ? self->joined : first->inputs,
                                .input_count = first->input_count,
                                .callback = post_ending,
                                .context = self};
    sl_run_options options = {.size = sizeof options,
                              .priority = first->priority,
                              .observers = self->owner->observer,
                              .observer_count = self->owner->observer != NULL,
                              .claim_outputs = claim_outputs,
                              .claim_context = self};
    if (!self->joined && !isinf(first->deadline_ms)) {
        options.timeout = fmax((first->deadline_ms - now_ms()) / 1000, 1e-9); /* 0 is none */
    }
    sl_status status = sl_model_submit(self->model->model, &submission, &options, &self->run);
    return !status || fault_unless_ok(&self->failure, status);
}

static void launch(batch *self) {
    bool is_alone = !TAILQ_NEXT(TAILQ_FIRST(&self->members), link);
    if (!(is_alone || join(self)) || !submit(self)) {
        finish_failed(self);
    }
}

static void add_member(batch *self, member *added) {
    TAILQ_INSERT_TAIL(&self->members, added, link);
    added->batch = self;
    self->rows += rows_of(added);
}

/* NULL if it has failed, and so has ended the member. */
static batch *open_batch(member *first, batcher *owner) {
    size_t outputs = sl_model_describe(first->model->model)->output_count;
    batch *self = calloc(1, sizeof *self + outputs * sizeof *self->outputs);
    if (!self) {
        (void)REFUSE_OUT_OF_MEMORY(first->failure);
        first->ended(first);
        return NULL;
    }
    *self = (batch){.owner = owner,
                    .references = 1,
                    .model = served_hold(first->model),
                    .closes_ms = first->model->batch ? now_ms() + first->model->batch->wait_ms : 0,
                    .input_memory = claim_for_request(owner->room),
                    .ending.done = end_run,
                    .output_memory = claim_for_response(owner->room)};
    TAILQ_INIT(&self->members);
    TAILQ_INSERT_TAIL(&owner->unfinished, self, link);
    add_member(self, first);
    return self;
}

static void run_alone(member *self, batcher *to) {
    batch *own = open_batch(self, to);
    if (own) {
        launch(own);
    }
}

static bool can_join(const member *a, const member *b) {
    bool alike =
        a->model == b->model && a->priority == b->priority && a->input_count == b->input_count;
    for (size_t i = 0; alike && i < a->input_count; i++) {
        const sl_value *x = a->inputs[i].value;
        const sl_value *y = b->inputs[i].value;
        alike = strcmp(a->inputs[i].name, b->inputs[i].name) == 0 &&
                sl_value_dtype(x) == sl_value_dtype(y) && sl_value_rank(x) == sl_value_rank(y) &&
                memcmp(sl_value_dims(x) + 1, sl_value_dims(y) + 1,
                       (size_t)(sl_value_rank(x) - 1) * sizeof(int64_t)) == 0;
    }
    return alike;
}

static batch *find_open(const batcher *self, const member *wanting) {
    batch *each;
    TAILQ_FOREACH(each, &self->unfinished, link) {
        if (!each->run && can_join(TAILQ_FIRST(&each->members), wanting)) {
            return each;
        }
    }
    return NULL;
}

void member_submit(member *self, batcher *to) {
    const batch_rule *rule = self->model->batch;
    int64_t rows = rule ? rows_of(self) : 0;
    /* An input beyond the model's own replaces a weight, and has no rows. */
    if (rows == 0 || rows >= rule->most_rows ||
        self->input_count != sl_model_describe(self->model->model)->input_count) {
        run_alone(self, to);
        return;
    }
    batch *open = find_open(to, self);
    if (open && open->rows + rows > rule->most_rows) {
        launch(open);
        open = NULL;
    }
    if (open) {
        add_member(open, self);
    } else {
        open = open_batch(self, to);
    }
    if (open && open->rows == rule->most_rows) {
        launch(open);
    }
}

/* For a member whose inputs no run is reading. It may be the end of the batch. */
static void withdraw(member *self, http_status status, const char *reason) {
    batch *from = self->batch;
    TAILQ_REMOVE(&from->members, self, link);
    self->batch = NULL;
    from->rows -= from->run ? 0 : rows_of(self);
    if (TAILQ_EMPTY(&from->members) && from->run) {
        sl_run_cancel(from->run);
    } else if (TAILQ_EMPTY(&from->members)) {
        finish_failed(from);
    }
    fault_set(self->failure, status, "%s", reason);
    self->ended(self);
}

static bool runs_on_own_inputs(const batch *self) {
    return self->run && !self->joined;
}

void member_cancel(member *self) {
    if (!self->batch || self->batch->is_finished) {
        return;
    }
    if (runs_on_own_inputs(self->batch)) {
        sl_run_cancel(self->batch->run);
    } else {
        withdraw(self, HTTP_HUNG_UP, "the run was cancelled");
    }
}

void batcher_init(batcher *self, loop *owner, room *memory) {
    *self = (batcher){.loop = owner, .room = memory};
    TAILQ_INIT(&self->unfinished);
}

/* Does one thing that is due and says so, since that may change the lists. Otherwise it brings
 * `next` forward to when something will be. */
static bool tend(batch *self, double now, bool flush, double *next) {
    member *each;
    TAILQ_FOREACH(each, &self->members, link) {
        if (each->deadline_ms <= now) {
            withdraw(each, HTTP_DEADLINE, "the run did not end within its timeout");
            return true;
        }
        *next = fmin(*next, each->deadline_ms);
    }
    if (!self->run && (flush || self->closes_ms <= now)) {
        launch(self);
        return true;
    }
    *next = self->run ? *next : fmin(*next, self->closes_ms);
    return false;
}

double batcher_tend(batcher *self, double now, bool flush) {
    double next = INFINITY;
    for (batch *each = TAILQ_FIRST(&self->unfinished); each;) {
        bool changed = !runs_on_own_inputs(each) && tend(each, now, flush, &next);
        each = changed ? TAILQ_FIRST(&self->unfinished) : TAILQ_NEXT(each, link);
    }
    return next;
}

bool member_output(const member *self, output *to) {
    const batch *from = self->batch;
    const sl_value *value = from->outputs[to->index];
    if (sl_value_kind(value) != SL_KIND_TENSOR) {
        return false;
    }
    to->dtype = sl_value_dtype(value);
    to->rank = sl_value_rank(value);
    memcpy(to->dims, sl_value_dims(value), (size_t)to->rank * sizeof *to->dims);
    to->data = sl_value_data(value);
    to->count = sl_value_count(value);
    if (from->joined) {
        size_t row = to->count / (size_t)from->rows;
        to->dims[0] = rows_of(self);
        to->data =
            (const char *)to->data + (size_t)self->first_row * row * sl_dtype_bytes(to->dtype);
        to->count = (size_t)to->dims[0] * row;
    }
    return true;
}

size_t member_output_bytes(const member *self) {
    return self->batch->output_memory.bytes;
}

void member_release(member *self) {
    if (self->batch) {
        unreference(self->batch);
        self->batch = NULL;
    }
}
