#include "base/gate.h"

#include <assert.h>
#include <time.h>

enum { PATIENCE_NS = 50000000, SECOND_NS = 1000000000 };

typedef struct pippin_gate_waiter {
    struct pippin_gate_waiter *next;
} waiter;

static waiter **link_to(pippin_gate *gate, const waiter *which) {
    waiter **link = &gate->first;
    while (*link != which) link = &(*link)->next;
    return link;
}

static void wait_a_while(pippin_gate *gate) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + PATIENCE_NS) / SECOND_NS;
    until.tv_nsec = (until.tv_nsec + PATIENCE_NS) % SECOND_NS;
    pthread_cond_timedwait(&gate->changed, &gate->lock, &until);
}

bool pippin_gate_enter(pippin_gate *gate, bool (*wanted)(void *context), void *context) {
    waiter self = {0};
    bool stays = true;
    pthread_mutex_lock(&gate->lock);
    *link_to(gate, NULL) = &self;
    while (stays && (gate->first != &self || !gate->room)) {
        wait_a_while(gate);
        pthread_mutex_unlock(&gate->lock);
        stays = !wanted || wanted(context);
        pthread_mutex_lock(&gate->lock);
    }
    *link_to(gate, &self) = self.next;
    assert(!stays || gate->room);
    gate->room -= stays;
    if (gate->room) pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
    return stays;
}

void pippin_gate_leave(pippin_gate *gate) {
    pthread_mutex_lock(&gate->lock);
    gate->room++;
    pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
}
