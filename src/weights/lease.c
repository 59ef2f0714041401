#include "weights/lease.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#ifdef F_SETLEASE

#include <sys/syscall.h>

/* Until a thread waits, the notice goes to the whole process, which by default ignores this one. */
enum { NOTICE = SIGURG };

bool pippin_lease_take(int file) {
    if (fcntl(file, F_SETSIG, NOTICE) || !fcntl(file, F_SETLEASE, F_RDLCK)) return true;
    bool busy = errno == EAGAIN;
    fcntl(file, F_SETSIG, 0);
    return !busy;
}

void pippin_lease_release(int file) { fcntl(file, F_SETLEASE, F_UNLCK); }

bool pippin_lease_wait(int file, const atomic_bool *stop) {
    /* A lease that is being broken reads as none, so the signal tells whether there was one. */
    if (fcntl(file, F_GETSIG) != NOTICE) return false;
    fcntl(file, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, (pid_t)syscall(SYS_gettid)});
    sigset_t notice;
    sigemptyset(&notice);
    sigaddset(&notice, NOTICE);
    while (!*stop && fcntl(file, F_GETLEASE) == F_RDLCK) sigwait(&notice, &(int){0});
    return !*stop;
}

void pippin_lease_wake(pthread_t waiter) { pthread_kill(waiter, NOTICE); }

#else

bool pippin_lease_take(int file) { return file >= 0; }

void pippin_lease_release(int file) { (void)file; }

bool pippin_lease_wait(int file, const atomic_bool *stop) {
    (void)file, (void)stop;
    return false;
}

void pippin_lease_wake(pthread_t waiter) { (void)waiter; }

#endif
