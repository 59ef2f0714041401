/* Sockets. */
#ifndef PIPPIN_SERVER_LISTENER_H
#define PIPPIN_SERVER_LISTENER_H

#include "base/status.h"

typedef struct {
    int socket;
    unsigned port;
    bool loopback;
    char url[128];
} server_listener;

/* `host` is an address or a name; of a name's addresses, one of IPv4 is preferred. */
pippin_status server_listener_open(const char *host, unsigned port, server_listener *out, pippin_error *err);

/* Whether the other end has closed the connection. Reads nothing and never blocks. */
bool server_socket_is_closed(int socket);

#endif
