/* Large data that is written once and then read like a mapped file, so that it need not stay in memory. It lies in a
 * file without a name in TMPDIR, or else in /var/tmp, since /tmp is often memory itself. */
#ifndef PIPPIN_BASE_SCRATCH_H
#define PIPPIN_BASE_SCRATCH_H

#include "base/mapping.h"

/* The caller closes `*descriptor`, unless this fails. */
pippin_status pippin_scratch_create(int *descriptor, pippin_error *err);
pippin_status pippin_scratch_write(int descriptor, const void *data, size_t size, pippin_error *err);
/* Maps the `size` bytes that were written, until the list is given to pippin_mappings_free. */
pippin_status pippin_scratch_map(int descriptor, size_t size, pippin_mapping **list, const void **out,
                                 pippin_error *err);

#endif
