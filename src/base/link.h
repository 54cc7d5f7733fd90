/* A circular, doubly linked list whose links live inside its members. */
#ifndef SL_BASE_LINK_H
#define SL_BASE_LINK_H

#include <stdbool.h>

/* Both a list's head and a member's place in it. A link in no list points to itself. */
typedef struct sl_link {
    struct sl_link *next, *previous;
} sl_link;

static inline void sl_link_init(sl_link *link) {
    link->next = link->previous = link;
}

static inline bool sl_link_is_alone(const sl_link *link) {
    return link->next == link;
}

/* Before the head is at the end of the list. */
static inline void sl_link_insert_before(sl_link *place, sl_link *link) {
    link->next = place;
    link->previous = place->previous;
    place->previous->next = link;
    place->previous = link;
}

/* Does nothing to a link that is in no list. */
static inline void sl_link_remove(sl_link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    sl_link_init(link);
}

#define SL_EACH_LINK(link, head) \
    for (sl_link * (link) = (head)->next; (link) != (head); (link) = (link)->next)

#endif
