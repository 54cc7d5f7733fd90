/* The dynamic loader. */
#include "base/os/library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

bool sl_os_own_folder(char *folder, size_t capacity) {
    static const char here = 0;
    Dl_info info;
    struct link_map *object = NULL;
    bool is_library = dladdr1(&here, &info, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0];
    char *path = realpath(is_library ? object->l_name : "/proc/self/exe", NULL);
    size_t length = path ? (size_t)(strrchr(path, '/') - path) : 0;
    bool fits = path && length < capacity;
    if (fits) {
        memcpy(folder, path, length);
        folder[length] = 0;
    }
    free(path);
    return fits;
}

sl_status sl_os_load_symbol(const char *path, const char *name, const void **symbol) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const void *found = library ? dlsym(library, name) : NULL;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the C library keeps a message for each thread
    sl_status status = found ? SL_OK : sl_fail(SL_CODE_UNSUPPORTED, "%s", dlerror());
    if (library) {
        dlclose(library);
    }
    *symbol = found;
    return status;
}
