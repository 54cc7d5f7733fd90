/* One line on standard error that says what long work is doing. It is drawn only on a terminal, and
 * only once the command has taken half a second. */
#ifndef SLUICE_COMMON_PROGRESS_H
#define SLUICE_COMMON_PROGRESS_H

#include "sluice/runtime.h"

/* Starts a stage, such as "loading". The text must be short ASCII that is never freed. */
void progress_show(const char *stage);

/* Adds "3 of 10" to the stage. Cheap enough for a timed loop. */
void progress_count(size_t current, size_t total);

/* Adds what this Runtime has read and spilled. Give NULL before it is released. */
void progress_watch(sl_runtime *runtime);

/* Erases the line until the next stage. Call it before printing results, and before exiting. */
void progress_hide(void);

/* Between these the line stays erased, so that a message can be written. */
void progress_suspend(void);
void progress_resume(void);

#endif
