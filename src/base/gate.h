/* Lets a number of threads in at a time, in the order in which they came. */
#ifndef PIPPIN_BASE_GATE_H
#define PIPPIN_BASE_GATE_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t room;
    struct pippin_gate_waiter *first;
} pippin_gate;
#define PIPPIN_GATE(places) {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .room = (places)}

/* While it waits it asks `wanted`, unless that is NULL, some twenty times a second, and gives up when it says no. */
bool pippin_gate_enter(pippin_gate *gate, bool (*wanted)(void *context), void *context);
void pippin_gate_leave(pippin_gate *gate);

#endif
