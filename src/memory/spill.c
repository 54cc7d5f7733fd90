/* Chooses a folder for private files, and makes them there. */
#include "memory/spill.h"

#include <limits.h>
#include <string.h>

#include "base/os/disk.h"
#include "base/os/file.h"
#include "base/size.h"

#define OTHER_FOLDER "name another folder with --spill or SLUICE_SPILL, or allow more memory"

sl_status sl_spill_init(sl_spill *spill, const char *folder, bool direct) {
    *spill = (sl_spill){.direct = direct};
    if (folder && folder[0]) {
        char buffer[PATH_MAX];
        const char *anchored = sl_os_anchor_path(folder, buffer, sizeof buffer);
        size_t length = strlen(anchored);
        SL_TRY(sl_allocate(sl_system_allocator(), length + 1, (void *)&spill->folder));
        memcpy(spill->folder, anchored, length + 1);
        spill->spelling = spill->folder + length - strlen(folder);
    }
    return SL_OK;
}

void sl_spill_destroy(sl_spill *spill) {
    if (spill->folder) {
        sl_release(sl_system_allocator(), spill->folder, strlen(spill->folder) + 1);
        spill->folder = NULL;
    }
}

/* Spilling to RAM would take the very memory that the limit is there to spare. */
static sl_status open_on_a_disk(const char **folder, int *descriptor) {
    for (size_t i = 0; (*folder = sl_os_temporary_folder(i)); i++) {
        sl_status status = sl_os_create_nameless(*folder, descriptor);
        if (status) {
            sl_status_release(status);
        } else if (sl_os_is_in_memory(*descriptor)) {
            sl_os_close(*descriptor);
        } else {
            return SL_OK;
        }
    }
    return sl_fail(SL_CODE_IO, "there is nowhere to spill: no temporary folder is both writable "
                               "and on a disk; " OTHER_FOLDER);
}

/* Opens an empty file. */
static sl_status open_file(const sl_spill *spill, const char *folder, sl_extent *extent) {
    bool spills = !folder || !folder[0];
    *extent = (sl_extent){
        .descriptor = -1,
        .direct = spill->direct,
        .remedy = spills ? "make room there, " OTHER_FOLDER
                         : "make room there, or choose another folder for outputs",
    };
    folder = spills ? spill->folder : folder;
    if (!folder) {
        SL_TRY(open_on_a_disk(&folder, &extent->descriptor));
    }
    const char *what = spills ? "a spill file in " : "an output's file in ";
    const char *spelling = folder == spill->folder ? spill->spelling : folder;
    sl_status status =
        extent->descriptor < 0 ? sl_os_create_nameless(folder, &extent->descriptor) : SL_OK;
    if (status) {
        return sl_status_advise(sl_status_within(status, "%s%s", what, spelling),
                                spills ? OTHER_FOLDER : "choose another folder for outputs");
    }
    status = sl_extent_set_name(extent, what, spelling);
    if (status) {
        sl_os_close(extent->descriptor);
    }
    return status;
}

sl_status sl_spill_check(sl_spill *spill, const char *folder) {
    sl_extent extent;
    SL_TRY(open_file(spill, folder, &extent));
    sl_extent_close(&extent);
    return SL_OK;
}

sl_status sl_spill_create(sl_spill *spill, const char *folder, uint64_t bytes, sl_extent *extent) {
    sl_extent made;
    SL_TRY(open_file(spill, folder, &made));
    sl_status status = sl_os_reserve(made.descriptor, bytes);
    if (status) {
        status =
            sl_extent_blame(&made, sl_status_within(status, "needs %s", sl_size_text(bytes).text));
        sl_extent_close(&made);
        return status;
    }
    if (made.direct) {
        sl_os_forgo_read_ahead(made.descriptor);
    }
    made.bytes = bytes;
    made.bytes_written = &spill->bytes_written;
    *extent = made;
    return SL_OK;
}
