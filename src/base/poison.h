/* The address sanitizer sees only the ends of what malloc gave. Our own allocators show it theirs through these. */
#ifndef PIPPIN_BASE_POISON_H
#define PIPPIN_BASE_POISON_H

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>

enum { PIPPIN_RED_ZONE = 16 };
#define pippin_poison(memory, size) __asan_poison_memory_region((memory), (size))
#define pippin_unpoison(memory, size) __asan_unpoison_memory_region((memory), (size))
#else
enum { PIPPIN_RED_ZONE = 0 };
#define pippin_poison(memory, size) ((void)(memory), (void)(size))
#define pippin_unpoison(memory, size) ((void)(memory), (void)(size))
#endif

#endif
