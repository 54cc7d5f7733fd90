/* What the commands ask of the operating system. */
#ifndef SLUICE_COMMON_SYSTEM_H
#define SLUICE_COMMON_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>

#include "report.h"

/* Call these around a command: they make a closed, broken or full standard output an error. */
outcome open_streams(void);
outcome close_streams(void);

/* Drops the line end that a SLUICE_ variable has when it comes from a secret's file, or from a .env
 * file that was saved on Windows. Call it first. */
void trim_variables(void);

/* From an arbitrary start. */
double now_ms(void);

/* The most that this process has had resident; 0 where /proc is not mounted. */
uint64_t peak_resident_bytes(void);

size_t page_bytes(void);

/* Makes free() give blocks of this size or more back to the system, at the price of page faults on
 * the next malloc(). Otherwise one run's outputs can stay resident beside the next one's. */
void return_freed_memory(size_t least_bytes);

/* Gives the small blocks that have been freed back to the system. */
void trim_heap(void);

/* Runs this program in a new process and gives its outcome. `printed` receives its output and its
 * notes, which are passed on if it fails; the caller frees it, whatever the outcome. */
outcome run_again(char *const *arguments, char **printed);

bool path_exists(const char *path);

/* Refuses a file that holds anything but an earlier trace: one who takes --trace for a switch
 * puts the model after it. */
outcome check_trace_path(const char *path);

/* Makes a folder and its parents, where they are missing. */
outcome make_folder(const char *path);

#endif
