/* The executable behind `sluice serve`: starts the parts, turns the loop, and stops them. */
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/allowance.h"
#include "common/json_writer.h"
#include "common/progress.h"
#include "common/system.h"
#include "common/text.h"
#include "control.h"
#include "http.h"
#include "sluice/trace.h"

typedef struct process {
    server server;
    http http;
    sl_trace *trace; /* or NULL */
    int signals;
    watch signalled;
} process;

static void take_signal(watch *signalled) {
    process *self = CONTAINER_OF(signalled, process, signalled);
    struct signalfd_siginfo received;
    if (read(self->signals, &received, sizeof received) != sizeof received) {
        return;
    }
    if (received.ssi_signo == SIGHUP) {
        if (!self->server.stopping) {
            reload_folder(&self->server);
        }
    } else if (self->server.stopping) {
        note("stopped at once; unfinished requests: %zu", self->server.exchanges);
        _exit(OUTCOME_FAILED);
    } else {
        self->server.stopping = true;
    }
}

/* Before any thread starts, so that all of them inherit the mask. */
static outcome catch_signals(process *self) {
    sigset_t caught;
    sigemptyset(&caught);
    sigaddset(&caught, SIGTERM);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &caught, NULL);
    self->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    self->signalled.ready = take_signal;
    if (!loop_watch(&self->server.loop, EPOLL_CTL_ADD, self->signals, EPOLLIN, &self->signalled)) {
        return FAIL(OUTCOME_FAILED, "cannot catch signals: %s", strerror(errno));
    }
    return OUTCOME_DONE;
}

/* Each model keeps its files open, and each connection its socket. */
static void allow_all_descriptors(void) {
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &descriptors);
    }
}

static sl_status create_runtime_in(server *self, size_t memory) {
    sl_runtime_options options = self->settings->runtime;
    self->limits = settings_limits(self->settings, memory);
    options.memory = memory;
    options.max_waiting = (unsigned)self->limits.queue;
    return create_runtime(options, self->limits.held_bytes, &self->runtime);
}

/* The server's own share grows with the limit, so the least limit is found by raising it. */
static outcome open_runtime(server *self) {
    size_t given = process_limit(&self->settings->runtime);
    size_t memory = given;
    sl_status status = create_runtime_in(self, memory);
    while (is_refusal(status) && sl_status_minimum_bytes(status) > memory) {
        memory = sl_status_minimum_bytes(status);
        sl_status_release(status);
        status = create_runtime_in(self, memory);
    }
    TRY(report_creation(status));
    if (memory > given) {
        return FAIL(OUTCOME_BUDGET,
                    "the server needs at least %s, and more for its models; the memory limit is %s",
                    format_size(memory).text, format_size(given).text);
    }
    if (memory) { /* else freed bodies could stay resident beside those that take their room */
        return_freed_memory(page_bytes());
    }
    return OUTCOME_DONE;
}

static void announce(const server *self) {
    const settings *options = self->settings;
    const repository *models = &self->repository;
    for (size_t i = 0; i < options->batch_rule_count; i++) {
        if (!repository_entry(models, options->batch_rules[i].model)) {
            note("--batch names \"%s\", which is not in the folder", options->batch_rules[i].model);
        }
    }
    if (!self->listener.is_loopback && !options->api_key) {
        note("anyone who can reach this address may use it; SLUICE_API_KEY would require a token");
    }
    size_t ready = 0;
    size_t broken = 0;
    repository_count(models, &ready, &broken);
    if (ready + broken == 0) {
        note("%s has no NAME.onnx, and no NAME/VERSION/model.onnx", options->folder);
    }
    if (!options->json) {
        note("serving %zu model%s at %s", ready, ready == 1 ? "" : "s", self->listener.url);
        return;
    }
    json_writer writer = {.stream = stdout};
    emit_open(&writer, NULL, '{');
    emit_string(&writer, "url", self->listener.url);
    emit_unsigned(&writer, "models", ready);
    emit_unsigned(&writer, "broken", broken);
    emit_close(&writer, '}');
    (void)fflush(stdout);
}

/* It is written once while empty, so that a bad path is an error now and not at the end. */
static outcome start_trace(process *self) {
    TRY(report(sl_trace_create(self->server.runtime, NULL, &self->trace)));
    self->server.batcher.observer = sl_trace_observer(self->trace);
    return report(sl_trace_write(self->trace, self->server.settings->trace_path));
}

/* The port is taken before the models are loaded, and clients that come meanwhile wait. */
static outcome start(process *self) {
    server *parts = &self->server;
    const settings *options = parts->settings;
    TRY(loop_open(&parts->loop));
    TRY(catch_signals(self));
    allow_all_descriptors();
    TRY(open_runtime(parts));
    parts->room.limit = parts->limits.body_memory;
    parts->trimmer = (trimmer){.models = &parts->repository,
                               .runtime = parts->runtime,
                               .idle_ms = options->trim_seconds * 1000.0};
    batcher_init(&parts->batcher, &parts->loop, &parts->room);
    connections_init(&parts->connections, &parts->loop, parts->limits.connections,
                     options->idle_seconds * 1000.0);
    TRY(options->trace_path ? start_trace(self) : OUTCOME_DONE);
    TRY(listener_open(&parts->listener, &parts->loop, options));
    TRY(http_start(&self->http, parts));
    TRY(worker_start(&parts->codec, &parts->loop, "sluice-codec"));
    TRY(worker_start(&parts->loader, &parts->loop, "sluice-loader"));
    progress_show("loading the models");
    outcome loaded = load_folder(parts);
    progress_hide();
    return loaded;
}

/* Does what is due, and returns when more will be. */
static double tend(process *self) {
    server *parts = &self->server;
    double next = http_run(&self->http);
    if (parts->stopping) { /* after that run, which has taken the requests that had come */
        listener_close(&parts->listener);
    }
    double now = now_ms();
    size_t queued = parts->queued;
    next = fmin(next, batcher_tend(&parts->batcher, now, parts->stopping));
    next = fmin(next, connections_expire(&parts->connections, now, parts->stopping));
    next = fmin(next, trimmer_tend(&parts->trimmer, now));
    return parts->queued < queued ? now : next; /* a response is ready to go */
}

static bool is_drained(const server *parts) {
    return parts->stopping && parts->exchanges == 0 && parts->errands == 0 &&
           parts->connections.count == 0 && TAILQ_EMPTY(&parts->batcher.unfinished);
}

static void stop(process *self) {
    server *parts = &self->server;
    http_stop(&self->http);
    listener_close(&parts->listener);
    connections_close(&parts->connections);
    worker_stop(&parts->codec);
    worker_stop(&parts->loader);
    repository_clear(&parts->repository);
    sl_trace_release(self->trace);
    sl_runtime_release(parts->runtime);
    (void)close(self->signals);
    loop_close(&parts->loop);
}

static outcome serve(const settings *options) {
    process self = {.server.settings = options, .server.listener.socket = -1, .signals = -1};
    outcome result = start(&self);
    if (result == OUTCOME_DONE) {
        announce(&self.server);
        double next = tend(&self);
        while (!is_drained(&self.server)) {
            loop_turn(&self.server.loop, next);
            next = tend(&self);
        }
        result = self.trace ? report(sl_trace_write(self.trace, options->trace_path)) : result;
    }
    stop(&self);
    return result;
}

int main(int count, char **arguments) {
    trim_variables();
    if (open_streams() != OUTCOME_DONE) {
        return OUTCOME_FAILED;
    }
    settings options;
    outcome result = settings_parse(arguments + 1, (size_t)count - 1, &options);
    if (result == OUTCOME_DONE && options.help) {
        print_server_help();
        result = close_streams();
    } else if (result == OUTCOME_DONE) {
        result = serve(&options);
    }
    settings_release(&options);
    return (int)result;
}
