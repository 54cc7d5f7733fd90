/* A thread of its own draws the line, so a run is neither observed nor slowed, and needs the same
 * memory on a terminal as off one. The thread allocates nothing. */
#include "progress.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "system.h"
#include "text.h"

enum {
    TICK_MS = 500,
    WIDEST = 79,
    STACK_BYTES = 256 << 10 /* too small for a huge page, which would all be resident */
};

static struct {
    atomic_size_t current, total; /* no count while the total is 0 */

    pthread_mutex_t lock; /* guards what follows, and standard error */
    const char *stage;    /* NULL while hidden */
    sl_runtime *runtime;
    double start_ms;
    int drawn; /* characters on the screen */
    bool is_ticking;
} line = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Covers the old text with blanks, which every terminal understands. */
static void draw(const char *text, int length) {
    char bytes[WIDEST + 2 + 1];
    int count = snprintf(bytes, sizeof bytes, "\r%-*.*s\r", line.drawn, length, text);
    line.drawn = write(STDERR_FILENO, bytes, (size_t)count) == count ? length : 0;
}

static void erase(void) {
    if (line.drawn) {
        draw("", 0);
    }
}

/* The last column is left free, since writing there may start a new line. */
static int usable_columns(void) {
    struct winsize window = {0};
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    return known && window.ws_col <= WIDEST ? window.ws_col - 1 : WIDEST;
}

static bool is_in_background(void) {
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

typedef struct phrase {
    char text[48];
} phrase;

static phrase amount(uint64_t bytes, const char *verb) {
    phrase made = {""};
    if (bytes) {
        (void)snprintf(made.text, sizeof made.text, ", %s %s", format_size(bytes).text, verb);
    }
    return made;
}

static phrase position(void) {
    phrase made = {""};
    size_t total = atomic_load(&line.total);
    if (total) {
        (void)snprintf(made.text, sizeof made.text, " %zu of %zu", atomic_load(&line.current),
                       total);
    }
    return made;
}

static void redraw(void) {
    sl_stats stats = {.size = sizeof stats};
    if (line.runtime) {
        sl_runtime_stats(line.runtime, &stats);
    }
    char text[4 * sizeof(phrase)];
    int length =
        snprintf(text, sizeof text, "%s%s: %d s%s%s", line.stage, position().text,
                 (int)((now_ms() - line.start_ms) / 1000), amount(stats.bytes_read, "read").text,
                 amount(stats.bytes_spilled, "spilled").text);
    int columns = usable_columns();
    draw(text, length < columns ? length : columns);
}

static void *tick(void *unused) {
    (void)unused;
    for (bool shown = true; shown;) {
        nanosleep(&(struct timespec){.tv_nsec = TICK_MS * 1000L * 1000}, NULL);
        pthread_mutex_lock(&line.lock);
        shown = line.is_ticking = line.stage != NULL;
        if (shown && !is_in_background()) {
            redraw();
        }
        pthread_mutex_unlock(&line.lock);
    }
    return NULL;
}

/* If there is no thread to be had, the work goes on without the line. */
static bool start_ticking(void) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) {
        return false;
    }
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, tick, NULL) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

void progress_show(const char *stage) {
    pthread_mutex_lock(&line.lock);
    progress_count(0, 0);
    line.stage = stage;
    line.start_ms = line.start_ms > 0 ? line.start_ms : now_ms();
    line.is_ticking = line.is_ticking || (isatty(STDERR_FILENO) && start_ticking());
    pthread_mutex_unlock(&line.lock);
}

void progress_count(size_t current, size_t total) {
    atomic_store_explicit(&line.current, current, memory_order_relaxed);
    atomic_store_explicit(&line.total, total, memory_order_relaxed);
}

void progress_watch(sl_runtime *runtime) {
    pthread_mutex_lock(&line.lock);
    line.runtime = runtime;
    pthread_mutex_unlock(&line.lock);
}

void progress_hide(void) {
    progress_suspend();
    line.stage = NULL;
    progress_resume();
}

void progress_suspend(void) {
    pthread_mutex_lock(&line.lock);
    erase();
}

void progress_resume(void) {
    pthread_mutex_unlock(&line.lock);
}
