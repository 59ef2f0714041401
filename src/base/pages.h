/* Large zeroed memory straight from the system. A page costs nothing until it is touched. */
#ifndef PIPPIN_BASE_PAGES_H
#define PIPPIN_BASE_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* NULL when out of memory. Ask for `huge` pages only for memory that will be used in full. */
void *pippin_pages_alloc(size_t size, bool huge);
void pippin_pages_free(void *pages, size_t size); /* Accepts NULL. */
/* Puts whole pages in the place of others, in one step even for threads that read them. Only Linux can. */
bool pippin_pages_move(void *from, void *to, size_t size);

#endif
