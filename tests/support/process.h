/* What Linux says of this process and its threads, and tests that need a process of their own. */
#ifndef SL_TESTS_PROCESS_H
#define SL_TESTS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* gcc defines a macro for each sanitizer, and clang a feature. */
#ifdef __has_feature
#define HAS_FEATURE(name) __has_feature(name)
#else
#define HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_THREAD__) || HAS_FEATURE(thread_sanitizer)
#define UNDER_THREAD_SANITIZER 1
#else
#define UNDER_THREAD_SANITIZER 0
#endif

#if defined(__SANITIZE_ADDRESS__) || HAS_FEATURE(address_sanitizer) || UNDER_THREAD_SANITIZER
#define UNDER_SANITIZER 1
#else
#define UNDER_SANITIZER 0
#endif

/* In a cross build, the words that start a program, each with a comma after it. */
#ifdef EMULATOR
#define UNDER_EMULATOR 1
#else
#define UNDER_EMULATOR 0
#define EMULATOR
#endif

/* Threads whose names start with `prefix`, leaving out those that are on their way out. */
size_t count_threads(const char *prefix);
size_t count_descriptors(void);

/* How often such threads have left a CPU. */
uint64_t count_switches(const char *prefix);

/* The system sends no event for these, so they look again until it is so. */
void await_no_threads(const char *prefix);
void await_threads_asleep(const char *prefix);

/* As `assert`, for any thread and for children, where cmocka's assertions cannot be used. */
#define REQUIRE(condition) ((condition) ? (void)0 : fail_process(#condition, __FILE__, __LINE__))
_Noreturn void fail_process(const char *condition, const char *file, int line);

/* A child's exit status, or 128 plus the signal that ended it. */
int await_child(pid_t child);

/* Starts this program again with one argument, and returns as `await_child`. Unlike a bare fork, it
 * has a real exit. What it prints is put in `output`. */
int run_self(const char *argument, char *output, size_t capacity);

/* A child that hangs ends with SIGALRM, instead of outliving the test. */
void limit_child_life(void);

#endif
