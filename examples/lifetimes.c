/* Registers resources and a Runtime, releases none of them, and shows the order in which they end.
 *
 *     cc lifetimes.c $(pkg-config --cflags --libs sluice) -pthread -o lifetimes && ./lifetimes
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <sluice/sluice.h>

static void check(sl_status status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        exit(1);
    }
}

static void destroy(void *name) {
    printf("%s ends\n", (const char *)name);
}

static void *work(void *unused) {
    check(sl_resource_register(SL_SCOPE_THREAD, destroy, "the worker's scratch", NULL));
    return unused;
}

int main(void) {
    static sl_runtime *runtime;
    sl_resource orphan = 0;
    check(sl_resource_register(SL_SCOPE_THREAD, destroy, "the main thread's scratch", NULL));

    /* What is older than a Runtime outlasts its threads, so its devices may rely on it. */
    check(sl_resource_register(SL_SCOPE_GLOBAL, destroy, "the driver", NULL));
    check(sl_runtime_create(NULL, &runtime));
    check(sl_resource_register(SL_SCOPE_GLOBAL, destroy, "the cache", NULL));

    /* As for something whose driver has already shut down. */
    check(sl_resource_register(SL_SCOPE_GLOBAL, destroy, "the orphan", &orphan));
    sl_resource_leak(orphan);

    pthread_t worker;
    if (pthread_create(&worker, NULL, work, NULL) != 0) {
        return 1;
    }
    pthread_join(worker, NULL);
    printf("main returns\n");
    return 0;
}
