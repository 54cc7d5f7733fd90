/* Keeps disk queues between runs, because destroying one takes longer than many runs do. */
#include "memory/reader.h"

void sl_reader_init(sl_reader *reader, bool direct, size_t host_room) {
    *reader = (sl_reader){.direct = direct, .host_room = host_room};
}

static bool take_idle(sl_reader *reader, sl_disk_queue *queue) {
    *queue = 0;
    for (size_t i = 0; !*queue && i < SL_READER_QUEUES; i++) {
        *queue = atomic_exchange(&reader->idle[i], 0);
    }
    return *queue != 0;
}

void sl_reader_stop(sl_reader *reader) {
    for (sl_disk_queue queue = 0; take_idle(reader, &queue);) {
        sl_os_queue_destroy(queue);
    }
}

bool sl_reader_borrow(sl_reader *reader, sl_disk_queue *queue) {
    return take_idle(reader, queue) || sl_os_queue_create(queue);
}

void sl_reader_return(sl_reader *reader, sl_disk_queue queue) {
    for (size_t i = 0; i < SL_READER_QUEUES; i++) {
        sl_disk_queue none = 0;
        if (atomic_compare_exchange_strong(&reader->idle[i], &none, queue)) {
            return;
        }
    }
    sl_os_queue_destroy(queue);
}
