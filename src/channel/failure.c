/* Failures are counted references to one error, so passing one on copies nothing. */
#include "channel/failure.h"

#include "base/allocator.h"
#include "base/numbers.h"

/* A loop that fails for ever and never syncs must not grow. Later ones stay on their tensors. */
enum {
    MOST_UNSEEN = 256
};

static sl_failure *failure_of(sl_link *link) {
    return SL_CONTAINER_OF(link, sl_failure, link);
}

void sl_failures_init(sl_failures *failures) {
    *failures = (sl_failures){.last_resort.references = 1};
    sl_link_init(&failures->unseen);
    sl_link_init(&failures->last_resort.link);
}

static void mark_seen(sl_failures *failures, sl_failure *failure) {
    if (!sl_link_is_alone(&failure->link)) {
        sl_link_remove(&failure->link);
        failures->unseen_count--;
        sl_failure_release(failure);
    }
}

void sl_failures_clear(sl_failures *failures) {
    while (failures->unseen_count > 0) {
        mark_seen(failures, failure_of(failures->unseen.next));
    }
    sl_status_release(failures->last_resort.status);
    failures->last_resort.status = SL_OK;
}

sl_status sl_site_blame(const sl_site *site, sl_status status) {
    return site->file
               ? sl_status_within(status, "%s, issued at %s:%d", site->what, site->file, site->line)
               : sl_status_within(status, "%s", site->what);
}

static void mark_unseen(sl_failures *failures, sl_failure *failure) {
    sl_link *place = &failures->unseen;
    while (place->previous != &failures->unseen &&
           failure->number < failure_of(place->previous)->number) {
        place = place->previous;
    }
    sl_link_insert_before(place, &failure->link);
    failure->references++;
    if (++failures->unseen_count > MOST_UNSEEN) {
        mark_seen(failures, failure_of(failures->unseen.previous));
    }
}

sl_failure *sl_failure_create(sl_failures *failures, const sl_site *site, sl_status status) {
    sl_failure *made = NULL;
    sl_status_release(sl_allocate(sl_system_allocator(), sizeof *made, (void *)&made));
    if (made) {
        *made = (sl_failure){.status = sl_site_blame(site, status), .number = site->number};
        sl_link_init(&made->link);
    } else {
        made = &failures->last_resort;
        sl_status_release(status);
        made->status = made->status ? made->status : sl_fail(SL_CODE_SYSTEM, "out of memory");
    }
    made->references++;
    if (sl_link_is_alone(&made->link)) {
        mark_unseen(failures, made);
    }
    return made;
}

void sl_failure_release(sl_failure *failure) {
    if (failure && --failure->references == 0) {
        sl_status_release(failure->status);
        sl_release(sl_system_allocator(), failure, sizeof *failure);
    }
}

sl_status sl_failure_report(sl_failures *failures, sl_failure *failure) {
    if (!failure) {
        return SL_OK;
    }
    sl_status copy = sl_status_copy(failure->status);
    mark_seen(failures, failure);
    return copy;
}

sl_status sl_failures_report_first(sl_failures *failures) {
    return sl_failure_report(failures,
                             failures->unseen_count ? failure_of(failures->unseen.next) : NULL);
}

bool sl_failure_is_callers(const sl_failure *failure) {
    sl_code code = sl_status_code(failure->status);
    return code == SL_CODE_ARGUMENT || code == SL_CODE_FORMAT || code == SL_CODE_UNSUPPORTED;
}
