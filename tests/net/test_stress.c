/* Random DAGs over the CPU and two lagging devices, run, cancelled, evicted and stopped from
 * several threads, half of the time under a tight limit that moves. SLUICE_STRESS_RUNS sets how
 * many runs are accepted, and SLUICE_STRESS_SEED the graphs and each thread's choices; how the
 * threads interleave is up to the machine. SLUICE_STRESS_DEVICE adds a plug-in's device. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"
#include "support/check.h"
#include "support/dag.h"
#include "support/lagging.h"
#include "support/latch.h"

enum {
    DEFAULT_RUNS = 5000,
    CLIENTS = 3,
    SLOTS = 4,     /* models that are loaded at once */
    ACTIONS = 160, /* of each client on one Runtime */
    WINDOW = 6     /* runs that a client has in flight */
};

/* A tight limit has about this much beside the first models: enough for later ones, and for one run
 * with ballast but not for two. */
#define HEADROOM (2 * SL_MIB)
#define BALLAST (5 * SL_MIB / 4)

static struct {
    atomic_size_t accepted, blocking, serial, refused;
    atomic_size_t succeeded, failed, cancelled, expired;
    atomic_size_t graphs, evictions, stops, limits;
    atomic_size_t faults;
} counts;

static void fault(const char *what, sl_status status) {
    (void)fprintf(stderr, "%s: %s\n", what, sl_status_message(status));
    counts.faults++;
}

static void require(bool condition, const char *what) {
    if (!condition) {
        fault(what, SL_OK);
    }
}

typedef struct subject {
    dag graph;
    sl_model *model;
    atomic_size_t references;
    atomic_bool closing; /* set before it is evicted */
} subject;

/* One Runtime, from its creation to its end. */
typedef struct epoch {
    sl_runtime *runtime;
    lagging *devices[2];
    dag_operators *operators;
    bool injects;       /* faults into the devices */
    size_t least_limit; /* 0 unless it is tight */
    sl_model *heavy[2]; /* with one segment, and with two */
    sl_value *ballast;
    atomic_bool stopping; /* set before it is stopped */
    atomic_size_t callbacks_owed;

    pthread_mutex_t lock; /* guards `slots` */
    subject *slots[SLOTS];
} epoch;

typedef struct request {
    epoch *epoch;
    subject *subject;
    dag_trial trial;
    sl_observer observer;
    sl_run_options options;
    sl_run *run;
    bool cancelled; /* sl_run_cancel said that it will end so */
    sl_code code;   /* that the callback was given */
    latch called_back;
} request;

typedef struct client {
    epoch *epoch;
    uint64_t random;
    size_t stop_at; /* the action at which it stops the Runtime, if it comes to it */
    request window[WINDOW];
    pthread_t thread;
} client;

static size_t below(client *self, size_t limit) {
    return random_next(&self->random) % limit;
}

static void drop(subject *each) {
    if (each && --each->references == 0) {
        sl_model_release(each->model);
        free(each);
    }
}

static subject *pick(client *self) {
    pthread_mutex_lock(&self->epoch->lock);
    subject *picked = self->epoch->slots[below(self, SLOTS)];
    picked->references++;
    pthread_mutex_unlock(&self->epoch->lock);
    return picked;
}

static void prepare(client *self, subject *chosen, request *made) {
    static const char *const executors[] = {"async", "async", "async", "serial", "eager"};
    *made = (request){.epoch = self->epoch, .subject = chosen, .called_back = LATCH_INITIALIZER};
    dag_trial_begin(&made->trial, &chosen->graph, below(self, 8) == 0, &self->random);
    made->observer = dag_trial_observer(&made->trial);
    made->options = (sl_run_options){
        .size = sizeof made->options,
        .priority = (int)below(self, 3),
        .timeout = below(self, 10) == 0 ? 1e-6 * (double)((size_t)1 << below(self, 13)) : 0,
        .executor = executors[below(self, SL_COUNT_OF(executors))],
        .queue_ahead = below(self, 2),
        .observers = &made->observer,
        .observer_count = below(self, 2)}; /* an observer's atomics could hide a race */
}

static bool is_refusal(const request *each, sl_status status) {
    sl_code code = sl_status_code(status);
    return code == SL_CODE_BUSY ||
           (code == SL_CODE_STATE && (each->epoch->stopping || each->subject->closing));
}

/* Every way of ending needs a cause that the test gave it. */
static void judge(request *each, sl_status status) {
    const char *message = sl_status_message(status);
    counts.accepted++;
    switch (sl_status_code(status)) {
    case SL_CODE_OK:
        counts.succeeded++;
        counts.serial += strcmp(each->options.executor, "serial") == 0;
        require(!each->trial.must_fail, "a run that had to fail succeeded");
        require(dag_trial_is_right(&each->trial), "a run gave a wrong answer");
        break;
    case SL_CODE_CANCELLED:
        counts.cancelled++;
        require(each->cancelled || each->epoch->stopping, "a run was cancelled by nobody");
        break;
    case SL_CODE_DEADLINE:
        counts.expired++;
        require(each->options.timeout > 0, "a run expired without a timeout");
        break;
    default:
        counts.failed++;
        if (!(each->trial.must_fail && strstr(message, "node \"v")) &&
            !(each->epoch->injects && sl_status_code(status) == SL_CODE_DEVICE)) {
            fault("a run failed without cause", status);
        }
    }
    require(!each->cancelled || sl_status_code(status) == SL_CODE_CANCELLED, "a cancel was lost");
}

static void conclude(request *each, sl_status status) {
    if (is_refusal(each, status)) {
        counts.refused++;
    } else {
        judge(each, status);
    }
    sl_status_release(status);
    require(dag_trial_end(&each->trial), "an observer saw steps unpaired or out of order");
    drop(each->subject);
    each->subject = NULL;
}

static void run_blocking(request *each) {
    sl_status status = sl_model_run(each->subject->model, &each->trial.input, 1,
                                    each->trial.outputs, &each->options);
    counts.blocking += !is_refusal(each, status);
    conclude(each, status);
}

static void pay(void *context, sl_status status) {
    require(!status, "an eviction or a stop failed");
    require(((epoch *)context)->callbacks_owed-- > 0, "a callback came that was not owed");
}

static void call_back(void *context, sl_run *run, sl_status status) {
    (void)run;
    request *each = context;
    each->code = sl_status_code(status);
    pay(each->epoch, SL_OK);
    require(latch_raise(&each->called_back) == 1, "a run was called back twice");
}

static void submit(request *each) {
    sl_submission submission = {.size = sizeof submission,
                                .inputs = &each->trial.input,
                                .input_count = 1,
                                .outputs = each->trial.outputs,
                                .output_count = each->subject->graph.output_count,
                                .callback = call_back,
                                .context = each};
    each->epoch->callbacks_owed++;
    sl_status status =
        sl_model_submit(each->subject->model, &submission, &each->options, &each->run);
    if (status) {
        each->epoch->callbacks_owed--;
        require(is_refusal(each, status), "a submission was refused without cause");
        conclude(each, status);
    }
}

static void collect(request *each) {
    if (each->subject) {
        latch_await(&each->called_back, 1);
        sl_status status = sl_run_wait(each->run, 0);
        require(sl_status_code(status) == each->code, "a callback and a wait disagree");
        sl_run_release(each->run);
        conclude(each, status);
    }
}

/* NULL if the Runtime has been stopped. Each graph's first run is by the reference executor. */
static subject *create_subject(client *self) {
    subject *made = calloc(1, sizeof *made);
    if (!made) {
        abort();
    }
    dag_generate(&made->graph, getenv("SLUICE_STRESS_DEVICE"), &self->random);
    sl_status status = dag_load(&made->graph, self->epoch->runtime, &made->model);
    if (status) {
        if (sl_status_code(status) != SL_CODE_STATE || !self->epoch->stopping) {
            fault("a graph was refused", status);
        }
        sl_status_release(status);
        free(made);
        return NULL;
    }
    counts.graphs++;
    made->references = 2;
    request first;
    prepare(self, made, &first);
    first.options.executor = "serial";
    run_blocking(&first);
    return made;
}

static void replace_a_model(client *self) {
    epoch *now = self->epoch;
    subject *made = create_subject(self);
    if (!made) {
        return;
    }
    pthread_mutex_lock(&now->lock);
    subject **slot = &now->slots[below(self, SLOTS)];
    subject *old = *slot;
    *slot = made;
    pthread_mutex_unlock(&now->lock);

    old->closing = true;
    now->callbacks_owed++;
    sl_status status = sl_model_evict(old->model, pay, now);
    require(!status || now->stopping, "an eviction was refused");
    now->callbacks_owed -= status != SL_OK;
    counts.evictions += !status;
    sl_status_release(status);
    drop(old);
}

static void stop(client *self) {
    epoch *now = self->epoch;
    bool blocks = below(self, 2);
    now->stopping = true;
    now->callbacks_owed += !blocks;
    sl_status status = sl_runtime_stop(
        now->runtime, below(self, 2) ? SL_STOP_CANCEL : SL_STOP_DRAIN, blocks ? NULL : pay, now);
    require(!status, "a stop was refused");
    sl_status_release(status);
    counts.stops++;
}

static void disturb(client *self) {
    static const lagging_fault faults[] = {
        LAGGING_FAULT_ALLOCATE, LAGGING_FAULT_EVENT_CREATE, LAGGING_FAULT_COPY,  LAGGING_FAULT_WAIT,
        LAGGING_FAULT_LAUNCH,   LAGGING_FAULT_RECORD,       LAGGING_FAULT_KERNEL};
    if (self->epoch->injects) {
        lagging *device = self->epoch->devices[below(self, 2)];
        lagging_inject(device, faults[below(self, SL_COUNT_OF(faults))], 1 + below(self, 4));
    } else {
        subject *picked = pick(self);
        sl_model_trim(picked->model);
        drop(picked);
    }
}

static void move_limit(client *self) {
    epoch *now = self->epoch;
    size_t limit = below(self, 8) == 0 ? 0 : now->least_limit + below(self, HEADROOM / 8);
    sl_status status = sl_runtime_set_memory(now->runtime, limit);
    if (status) {
        fault("a limit was refused", status);
    }
    sl_status_release(status);
    counts.limits++;
}

/* It competes for memory with its like, and holds up everything behind it. */
static void run_heavy(client *self) {
    epoch *now = self->epoch;
    sl_run_options options = {.size = sizeof options, .priority = (int)below(self, 3)};
    sl_status status = sl_model_run(now->heavy[below(self, 4) == 0], &(sl_input){"x", now->ballast},
                                    1, NULL, &options);
    if (status && sl_status_code(status) != SL_CODE_BUSY && !now->stopping) {
        fault("a heavy run failed", status);
    }
    sl_status_release(status);
}

static void act(client *self) {
    request *each = &self->window[below(self, WINDOW)];
    size_t choice = below(self, 100);
    if (choice < 15 && self->epoch->least_limit) {
        run_heavy(self);
    } else if (choice < 55) {
        collect(each);
        prepare(self, pick(self), each);
        submit(each);
    } else if (choice < 72) {
        request own;
        prepare(self, pick(self), &own);
        run_blocking(&own);
    } else if (choice < 76 && self->epoch->least_limit) {
        move_limit(self);
    } else if (choice < 90) {
        each->cancelled |= each->subject && sl_run_cancel(each->run);
    } else if (choice < 96) {
        replace_a_model(self);
    } else {
        disturb(self);
    }
}

static void *serve(void *argument) {
    client *self = argument;
    size_t after_the_stop = 0;
    for (size_t action = 0; action < ACTIONS && after_the_stop < WINDOW; action++) {
        after_the_stop += self->epoch->stopping;
        if (action == self->stop_at) {
            stop(self);
        }
        act(self);
    }
    for (size_t i = 0; i < WINDOW; i++) {
        collect(&self->window[i]);
    }
    return NULL;
}

/* "eager" launches every chain at once, and leaves it to the scheduler to make them wait. */
static void launch_all(void *context, sl_net *net) {
    (void)context;
    for (uint32_t chain = sl_net_chain_count(net); chain-- > 0;) {
        sl_net_launch(net, chain);
    }
}

static void ignore(void *context, sl_net *net, uint32_t chain) {
    (void)context;
    (void)net;
    (void)chain;
}

/* The first makes an output as large as its input. The second has a shape that depends on data. */
static void load_heavy(epoch *now) {
    const char *const types[] = {"Neg", "NonZero"};
    const char *const outputs[] = {"y", "places"};
    sl_builder *builder = NULL;
    assert_ok(sl_builder_create(now->runtime, &builder));
    assert_ok(sl_builder_add_input(builder, "x", SL_FLOAT32, -1, NULL));
    for (size_t i = 0; i < SL_COUNT_OF(types); i++) {
        sl_node_spec node = {.size = sizeof node,
                             .type = types[i],
                             .inputs = (const char *[]){"x"},
                             .input_count = 1,
                             .outputs = &outputs[i],
                             .output_count = 1};
        assert_ok(sl_builder_add_node(builder, &node));
        assert_ok(sl_builder_add_output(builder, outputs[i]));
        assert_ok(sl_builder_load(builder, NULL, &now->heavy[i]));
    }
    sl_builder_release(builder);
    assert_ok(sl_value_create(SL_FLOAT32, 1, (int64_t[]){BALLAST / sizeof(float)}, &now->ballast));
}

static void begin_epoch(client *first) {
    epoch *now = first->epoch;
    sl_runtime_options options = {.size = sizeof options, .threads = 1 + (unsigned)below(first, 3)};
    options.max_active = 1 + (unsigned)below(first, 8);
    options.max_waiting = 10 + (unsigned)below(first, 20);
    assert_ok(sl_runtime_create(&options, &now->runtime));
    for (size_t i = 0; i < 2; i++) {
        lagging_options device = {.name = dag_devices[1 + i], .events = i == 0, .unlogged = true};
        device.streams = 1 + (unsigned)below(first, 3);
        device.jitter = random_next(&first->random);
        now->devices[i] = lagging_add(now->runtime, device, NULL);
    }
    assert_ok(sl_runtime_open_device(now->runtime, getenv("SLUICE_STRESS_DEVICE"), NULL));
    sl_executor eager = {
        .size = sizeof eager, .name = "eager", .start = launch_all, .ended = ignore};
    assert_ok(sl_runtime_add_executor(now->runtime, &eager));
    assert_ok(lagging_add_operators(now->runtime));
    now->operators = dag_operators_add(now->runtime);
    now->injects = below(first, 4) == 0;
    for (size_t i = 0; i < SLOTS; i++) {
        now->slots[i] = create_subject(first);
        assert_non_null(now->slots[i]);
    }
    if (below(first, 2)) {
        load_heavy(now);
        now->least_limit = now->runtime->heap.lasting_bytes + HEADROOM;
        move_limit(first);
    }
}

static void end_epoch(epoch *now) {
    assert_ok(sl_runtime_stop(now->runtime, SL_STOP_DRAIN, NULL, NULL));
    for (size_t i = 0; i < SLOTS; i++) {
        drop(now->slots[i]);
    }
    sl_model_release(now->heavy[0]);
    sl_model_release(now->heavy[1]);
    sl_value_release(now->ballast);
    assert_true(sl_releaser_drain(&now->runtime->releaser, SL_NEVER));
    assert_int_equal(now->runtime->gate.inside, 0);
    assert_int_equal(now->runtime->heap.working_bytes, 0);
    assert_ptr_equal(now->runtime->compiled.next, &now->runtime->compiled);
    for (size_t i = 1; i < sl_runtime_device_count(now->runtime); i++) {
        sl_memory_info memory;
        assert_ok(sl_runtime_device_memory(now->runtime, i, &memory));
        assert_int_equal(memory.used, 0);
    }
    sl_runtime_release(now->runtime);
    assert_int_equal(now->callbacks_owed, 0);
    dag_operators_destroy(now->operators);
    assert_int_equal(lagging_destroy(now->devices[0]) + lagging_destroy(now->devices[1]), 0);
}

static void run_epoch(uint64_t *random) {
    epoch now = {.lock = PTHREAD_MUTEX_INITIALIZER};
    client clients[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = (client){.epoch = &now, .random = random_next(random)};
        clients[i].stop_at = ACTIONS / 2 + below(&clients[i], ACTIONS);
    }
    begin_epoch(&clients[0]);
    for (size_t i = 0; i < CLIENTS; i++) {
        assert_int_equal(pthread_create(&clients[i].thread, NULL, serve, &clients[i]), 0);
    }
    for (size_t i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i].thread, NULL);
    }
    end_epoch(&now);
}

static uint64_t setting(const char *name, uint64_t absent) {
    const char *text = getenv(name);
    return text && text[0] ? strtoull(text, NULL, 0) : absent;
}

static void random_dags_end_rightly_under_every_disturbance(void **state) {
    (void)state;
    uint64_t runs = setting("SLUICE_STRESS_RUNS", DEFAULT_RUNS);
    uint64_t random = setting("SLUICE_STRESS_SEED", 1);
    print_message("seed %" PRIu64 "\n", random);
    size_t epochs = 0;
    for (; counts.accepted < runs && counts.faults == 0; epochs++) {
        run_epoch(&random);
    }
    print_message("%zu runs (%zu blocking): %zu right (%zu serial), %zu failed, %zu cancelled, "
                  "%zu expired\n%zu refused; %zu graphs, %zu evictions, %zu stops, %zu limits, %zu "
                  "Runtimes\n",
                  counts.accepted, counts.blocking, counts.succeeded, counts.serial, counts.failed,
                  counts.cancelled, counts.expired, counts.refused, counts.graphs, counts.evictions,
                  counts.stops, counts.limits, epochs);
    assert_int_equal(counts.faults, 0);
    if (runs >= DEFAULT_RUNS) { /* or it has stopped testing something */
        assert_true(counts.succeeded > runs / 4 && counts.serial && counts.failed &&
                    counts.cancelled && counts.expired && counts.evictions && counts.stops &&
                    counts.limits);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_dags_end_rightly_under_every_disturbance),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
