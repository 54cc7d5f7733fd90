/* What the operating system says of the machine, and its pages. */
#ifndef SL_BASE_OS_MACHINE_H
#define SL_BASE_OS_MACHINE_H

#include "base/status.h"

size_t sl_os_page_bytes(void);

/* Zeroed pages, huge ones where they fit. `bytes` is a multiple of the page size. */
sl_status sl_os_map(size_t bytes, void **pages);
void sl_os_unmap(void *pages, size_t bytes);

/* Asks for huge pages where they lie wholly inside a block that is about to be filled. */
void sl_os_prefer_huge_pages(void *block, size_t bytes);

/* Has the C library give its own free pages back, where it keeps any. */
void sl_os_trim_heap(void);

/* CPUs that this process may use: its affinity mask, cut to its container's quota. */
unsigned sl_os_usable_cpus(void);

/* The tightest CPU quota of the process's control groups, rounded up; 0 if there is none. `root`
 * goes before /proc and /sys, and is "" outside tests. */
unsigned sl_os_cpu_quota(const char *root);

/* Likewise the bytes left under their tightest memory limit; SIZE_MAX if there is none. */
size_t sl_os_memory_room(const char *root);

size_t sl_os_installed_memory(void);
void sl_os_processor_name(char *name, size_t capacity);

/* NULL if unset or empty. */
const char *sl_os_variable(const char *name);

#endif
