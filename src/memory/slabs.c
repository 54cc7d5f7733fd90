/* Each page holds blocks of one size, and a list of the free ones. */
#include "memory/slabs.h"

#include "base/os/machine.h"
#include "base/poison.h"

/* In a page's first cache line. */
typedef struct slab {
    sl_link link;
    void *free; /* each free block starts with the address of the next */
    size_t taken;
} slab;

static size_t lines_in(size_t bytes) {
    return bytes ? (bytes + SL_CACHE_LINE - 1) / SL_CACHE_LINE : 1;
}

static void push_free(slab *page, void *block, size_t lines) {
    sl_unpoison(block, sizeof page->free);
    *(void **)block = page->free;
    page->free = block;
    sl_poison(block, lines * SL_CACHE_LINE);
}

static void *give_up(const sl_slabs *slabs, slab *page) {
    sl_link_remove(&page->link);
    sl_unpoison(page, slabs->page_bytes);
    return page;
}

void sl_slabs_init(sl_slabs *slabs) {
    slabs->page_bytes = sl_os_page_bytes();
    for (size_t i = 0; i < SL_SLAB_SIZES; i++) {
        sl_link_init(&slabs->open[i]);
    }
}

void *sl_slabs_take(sl_slabs *slabs, size_t bytes) {
    sl_link *open = &slabs->open[lines_in(bytes) - 1];
    if (sl_link_is_alone(open)) {
        return NULL;
    }
    slab *page = SL_CONTAINER_OF(open->next, slab, link);
    void *block = page->free;
    sl_unpoison(block, sl_size_max(bytes, sizeof page->free));
    page->free = *(void **)block;
    page->taken++;
    if (!page->free) {
        sl_link_remove(&page->link);
    }
    return block;
}

void sl_slabs_add_page(sl_slabs *slabs, size_t bytes, void *page) {
    size_t lines = lines_in(bytes);
    slab *added = page;
    *added = (slab){0};
    for (size_t i = (slabs->page_bytes / SL_CACHE_LINE - 1) / lines; i-- > 0;) {
        push_free(added, (char *)page + (1 + i * lines) * SL_CACHE_LINE, lines);
    }
    sl_link_insert_before(&slabs->open[lines - 1], &added->link);
}

void *sl_slabs_give(sl_slabs *slabs, void *block, size_t bytes) {
    size_t lines = lines_in(bytes);
    sl_link *open = &slabs->open[lines - 1];
    slab *page = (slab *)((char *)block - ((uintptr_t)block & (slabs->page_bytes - 1)));
    if (!page->free) {
        sl_link_insert_before(open, &page->link);
    }
    push_free(page, block, lines);
    bool is_only_one = open->next == open->previous;
    return --page->taken > 0 || is_only_one ? NULL : give_up(slabs, page);
}

void *sl_slabs_shed(sl_slabs *slabs) {
    for (sl_link *open = slabs->open; open < slabs->open + SL_SLAB_SIZES; open++) {
        SL_EACH_LINK(link, open) {
            slab *page = SL_CONTAINER_OF(link, slab, link);
            if (page->taken == 0) {
                return give_up(slabs, page);
            }
        }
    }
    return NULL;
}
