#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"

enum { HUGE_PAGE = 2 << 20 };

static size_t whole_pages(size_t size) { return pippin_round_up(pippin_max(size, 1), (size_t)sysconf(_SC_PAGESIZE)); }

void *pippin_pages_alloc(size_t size, bool huge) {
    if (size > SIZE_MAX / 2) return NULL;
    size = whole_pages(size);
    size_t slack = huge && size >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *pages = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return NULL;
    if (!slack) return pages;
    size_t skipped = -(uintptr_t)pages & (HUGE_PAGE - 1);
    if (skipped) munmap(pages, skipped);
    munmap(pages + skipped + size, slack - skipped);
#ifdef MADV_HUGEPAGE
    madvise(pages + skipped, size, MADV_HUGEPAGE);
#endif
    return pages + skipped;
}

void pippin_pages_free(void *pages, size_t size) {
    if (pages) munmap(pages, whole_pages(size));
}

bool pippin_pages_move(void *from, void *to, size_t size) {
#ifdef MREMAP_FIXED
    return mremap(from, whole_pages(size), whole_pages(size), MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED;
#else
    (void)from, (void)to, (void)size;
    return false;
#endif
}
