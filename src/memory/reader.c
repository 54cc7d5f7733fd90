/* The reader's thread. */
#include "memory/reader.h"

void sl_reader_init(sl_reader *reader, bool direct, size_t host_room) {
    *reader = (sl_reader){.direct = direct, .host_room = host_room};
    sl_worker_init(&reader->worker, "sluice-read");
}

void sl_reader_stop(sl_reader *reader) {
    sl_worker_stop(&reader->worker);
}
