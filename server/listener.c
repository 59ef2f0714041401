#include "listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool describe(server_listener *listener) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {0};
    socklen_t size = sizeof address;
    char host[80];
    if (getsockname(listener->socket, (struct sockaddr *)&address, &size) ||
        getnameinfo(&address.any, size, host, sizeof host, NULL, 0, NI_NUMERICHOST))
        return false;
    bool v4 = address.any.sa_family == AF_INET;
    listener->port = ntohs(v4 ? address.v4.sin_port : address.v6.sin6_port);
    listener->loopback =
        v4 ? ntohl(address.v4.sin_addr.s_addr) >> 24 == 127 : IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
    snprintf(listener->url, sizeof listener->url, v4 ? "http://%s:%u" : "http://[%s]:%u", host, listener->port);
    return true;
}

/* Returns an errno value. */
static int listen_at(const struct addrinfo *address, server_listener *out) {
    out->socket = socket(address->ai_family, SOCK_STREAM, 0);
    if (out->socket < 0) return errno;
    setsockopt(out->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (!bind(out->socket, address->ai_addr, address->ai_addrlen) && !listen(out->socket, SOMAXCONN) && describe(out))
        return 0;
    int failure = errno ? errno : EINVAL;
    close(out->socket);
    return failure;
}

pippin_status server_listener_open(const char *host, unsigned port, server_listener *out, pippin_error *err) {
    char service[16];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    int failure = getaddrinfo(host, service, &hints, &addresses);
    if (failure) return pippin_fail(err, PIPPIN_ERR_IO, "cannot listen on '%s': %s", host, gai_strerror(failure));
    const struct addrinfo *chosen = addresses;
    while (chosen->ai_family != AF_INET && chosen->ai_next) chosen = chosen->ai_next;
    failure = listen_at(chosen, out);
    freeaddrinfo(addresses);
    if (!failure) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_IO, "cannot listen on %s, port %u: %s", host, port, strerror(failure));
}

bool server_socket_is_closed(int socket) {
    char byte;
    ssize_t size = recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    return !size || (size < 0 && errno != EAGAIN && errno != EINTR);
}
