/* Linux's leases: whoever opens a leased file for writing, or truncates it, is held up until the holder lets go. That
 * makes a mapping safe without a handler for SIGBUS. Where there are no leases, nobody is held up. */
#ifndef PIPPIN_WEIGHTS_LEASE_H
#define PIPPIN_WEIGHTS_LEASE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* `file` is open for reading only. False if someone has it open for writing. */
bool pippin_lease_take(int file);
void pippin_lease_release(int file);
/* True once a writer waits; false after `*stop` and pippin_lease_wake. The calling thread blocks all signals. */
bool pippin_lease_wait(int file, const atomic_bool *stop);
void pippin_lease_wake(pthread_t waiter);

#endif
