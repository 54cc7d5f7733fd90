/* The one registry of global and per-thread resources. It is the library's only mutable global. */
#include "base/lifetime.h"

#include "base/allocator.h"
#include "base/link.h"

typedef struct entry {
    sl_link link;
    sl_resource number;
    sl_scope scope;
    void (*destroy)(void *);
    const sl_fork_handlers *handlers; /* NULL unless a forked child keeps it */
    void *context;
    sl_thread owner; /* the thread that registered it */
    bool ending;     /* `destroy` is running, on `ender` */
    sl_thread ender;
} entry;

static struct {
    sl_mutex lock; /* guards everything here, and is never held during a `destroy` */
    sl_condition ended;
    sl_link entries; /* oldest first */
    sl_resource last_number;
    bool ready, has_key, has_stray;
    sl_thread_key key; /* set by threads with resources, so that we hear of their exit */
    sl_thread stray;   /* see sl_lifetime_join_later */
} registry = {.lock = SL_MUTEX_INITIALIZER, .entries = {&registry.entries, &registry.entries}};

static entry *entry_of(sl_link *link) {
    return SL_CONTAINER_OF(link, entry, link);
}

static bool is_ending_here(const entry *item) {
    return item->ending && sl_thread_is_current(item->ender);
}

static bool is_ending_elsewhere(const entry *item) {
    return item->ending && !sl_thread_is_current(item->ender);
}

static void forget(entry *item) {
    SL_ASSERT_HELD(&registry.lock);
    sl_link_remove(&item->link);
    sl_release(sl_system_allocator(), item, sizeof *item);
}

static void before_fork(void) {
    sl_lock(&registry.lock);
    SL_EACH_LINK(link, &registry.entries) {
        entry *item = entry_of(link);
        if (item->handlers) {
            item->handlers->before(item->context);
        }
    }
}

static void after_fork(bool in_child) {
    for (sl_link *link = registry.entries.previous; link != &registry.entries;) {
        entry *item = entry_of(link);
        link = link->previous;
        if (item->handlers) {
            item->handlers->after(item->context, in_child);
        }
        if (in_child && is_ending_elsewhere(item)) {
            item->ending = false; /* that thread is gone, so the child must end it by itself */
        }
        if (in_child && !item->handlers && !item->ending) {
            forget(item);
        }
    }
    if (in_child) {
        sl_condition_init(&registry.ended);
        registry.has_stray = false;
    }
    sl_unlock(&registry.lock);
}

static void after_fork_in_parent(void) {
    after_fork(false);
}

static void after_fork_in_child(void) {
    after_fork(true);
}

/* Claims an entry and destroys it, unlocking meanwhile. It stays listed, so that others can wait.
 */
static void end(entry *item) {
    SL_ASSERT_HELD(&registry.lock);
    item->ending = true;
    item->ender = sl_thread_current();
    sl_unlock(&registry.lock);
    item->destroy(item->context);
    sl_lock(&registry.lock);
    forget(item);
    sl_wake_all(&registry.ended);
}

/* What is older must outlast an entry, so one that another thread is ending is waited for. */
static void end_or_await(entry *item) {
    if (item->ending) {
        sl_wait(&registry.ended, &registry.lock, SL_NEVER);
    } else {
        end(item);
    }
}

/* The newest entry of a scope, leaving out those whose `destroy` this thread is already inside. */
static entry *newest(sl_scope scope, bool own_only) {
    SL_ASSERT_HELD(&registry.lock);
    for (sl_link *link = registry.entries.previous; link != &registry.entries;
         link = link->previous) {
        entry *item = entry_of(link);
        if (item->scope == scope && !is_ending_here(item) &&
            (!own_only || sl_thread_is_current(item->owner))) {
            return item;
        }
    }
    return NULL;
}

static void at_thread_exit(void *unused) {
    (void)unused;
    sl_lock(&registry.lock);
    for (entry *item; (item = newest(SL_SCOPE_THREAD, true));) {
        end_or_await(item);
    }
    sl_unlock(&registry.lock);
}

static sl_status get_ready(sl_scope scope) {
    SL_ASSERT_HELD(&registry.lock);
    if (!registry.ready) {
        return sl_fail(SL_CODE_SYSTEM, "fork handlers cannot be set");
    }
    if (scope == SL_SCOPE_THREAD && !registry.has_key) {
        SL_TRY(sl_thread_key_create(&registry.key, at_thread_exit));
        registry.has_key = true;
    }
    return scope == SL_SCOPE_THREAD ? sl_thread_key_set(registry.key, &registry) : SL_OK;
}

static sl_status add(entry wanted, sl_resource *resource) {
    entry *item = NULL;
    SL_TRY(sl_allocate(sl_system_allocator(), sizeof *item, &item));
    *item = wanted;
    item->owner = sl_thread_current();
    sl_link_init(&item->link);
    sl_lock(&registry.lock);
    sl_status status = get_ready(item->scope);
    if (status) {
        forget(item);
    } else {
        item->number = ++registry.last_number;
        sl_link_insert_before(&registry.entries, &item->link);
        if (resource) {
            *resource = item->number;
        }
    }
    sl_unlock(&registry.lock);
    return status;
}

sl_status sl_resource_register(sl_scope scope, void (*destroy)(void *), void *context,
                               sl_resource *resource) {
    if (!destroy || (scope != SL_SCOPE_GLOBAL && scope != SL_SCOPE_THREAD)) {
        return sl_fail(SL_CODE_ARGUMENT, "a resource needs a scope and a destroy function");
    }
    return add((entry){.scope = scope, .destroy = destroy, .context = context}, resource);
}

sl_status sl_lifetime_register(void (*destroy)(void *), const sl_fork_handlers *handlers,
                               void *context, sl_resource *resource) {
    return add((entry){.destroy = destroy, .handlers = handlers, .context = context}, resource);
}

static entry *find(sl_resource resource) {
    SL_ASSERT_HELD(&registry.lock);
    for (sl_link *link = registry.entries.previous; link != &registry.entries;
         link = link->previous) {
        if (entry_of(link)->number == resource) {
            return entry_of(link);
        }
    }
    return NULL;
}

void sl_resource_release(sl_resource resource) {
    sl_lock(&registry.lock);
    entry *item = find(resource);
    if (item && !item->ending) {
        end(item);
    }
    sl_unlock(&registry.lock);
}

void sl_lifetime_withdraw(sl_resource resource) {
    sl_lock(&registry.lock);
    entry *item = NULL;
    while ((item = find(resource)) && is_ending_elsewhere(item)) {
        sl_wait(&registry.ended, &registry.lock, SL_NEVER);
    }
    if (item &&
        item->ending) { /* listed until its `destroy` returns, but no longer a fork's care */
        item->handlers = NULL;
    } else if (item) {
        forget(item);
    }
    sl_unlock(&registry.lock);
}

void sl_resource_leak(sl_resource resource) {
    sl_lock(&registry.lock);
    entry *item = find(resource);
    if (item && !item->ending) {
        forget(item);
    }
    sl_unlock(&registry.lock);
}

/* Puts `thread`, if any, in the place of the last stray, and joins that one. */
static void replace_stray(const sl_thread *thread) {
    sl_lock(&registry.lock);
    sl_thread previous = registry.stray;
    bool joins = registry.has_stray && !sl_thread_is_current(previous);
    registry.has_stray = thread != NULL;
    if (thread) {
        registry.stray = *thread;
    }
    sl_unlock(&registry.lock);
    if (joins) {
        sl_thread_join(previous);
    }
}

void sl_lifetime_join_later(sl_thread thread) {
    replace_stray(&thread);
}

void sl_teardown(void) {
    sl_lock(&registry.lock);
    for (entry *item;
         (item = newest(SL_SCOPE_THREAD, false)) || (item = newest(SL_SCOPE_GLOBAL, false));) {
        end_or_await(item);
    }
    if (registry.has_key) { /* or a later thread exit would call into an unloaded library */
        sl_thread_key_delete(registry.key);
        registry.has_key = false;
    }
    sl_unlock(&registry.lock);
    replace_stray(NULL);
}

/* The handlers are set before any thread can hold the lock, so no fork can miss them. */
__attribute__((constructor(101))) static void at_load(void) {
    sl_condition_init(&registry.ended);
    sl_status status = sl_os_on_fork(before_fork, after_fork_in_parent, after_fork_in_child);
    registry.ready = !status;
    sl_status_release(status);
}

__attribute__((destructor)) static void at_exit_or_unload(void) {
    sl_teardown();
}
