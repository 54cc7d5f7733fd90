/* Tells AddressSanitizer which bytes of our own arenas are live. Free in other builds. */
#ifndef SL_BASE_POISON_H
#define SL_BASE_POISON_H

#include <stddef.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SL_ADDRESS_SANITIZER 1
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) && !defined(SL_ADDRESS_SANITIZER)
#define SL_ADDRESS_SANITIZER 1
#endif

#ifdef SL_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#define sl_poison(address, bytes) ASAN_POISON_MEMORY_REGION(address, bytes)
#define sl_unpoison(address, bytes) ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#define SL_RED_ZONE ((size_t)16)
#else
#define sl_poison(address, bytes) ((void)(address), (void)(bytes))
#define sl_unpoison(address, bytes) ((void)(address), (void)(bytes))
#define SL_RED_ZONE ((size_t)0)
#endif

#endif
