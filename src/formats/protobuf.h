/* The protobuf wire format, read in place. Nothing recurses: a nested message is bytes until someone asks for it.
 * Damage is sticky. A reader that meets it sees the message end there, and the caller checks once, at the end. */
#ifndef PIPPIN_FORMATS_PROTOBUF_H
#define PIPPIN_FORMATS_PROTOBUF_H

#include "base/arena.h"
#include "base/bytes.h"

typedef enum {
    PIPPIN_WIRE_VARINT = 0,
    PIPPIN_WIRE_FIXED64 = 1,
    PIPPIN_WIRE_BYTES = 2,
    PIPPIN_WIRE_FIXED32 = 5
} pippin_wire;

/* A message, a string or packed numbers. */
typedef struct {
    pippin_bytes bytes;
    const uint8_t **damage; /* Shared with its children: NULL, or where the first bad field starts. */
} pippin_proto;

typedef struct {
    uint32_t number;
    pippin_wire wire;
    uint64_t bits;        /* Of a number. */
    pippin_proto content; /* Of PIPPIN_WIRE_BYTES. */
} pippin_proto_field;

/* These consume `rest`: the next field, and the next message or string of a repeated field. */
bool pippin_proto_next_field(pippin_proto *rest, pippin_proto_field *out);
bool pippin_proto_next(pippin_proto *rest, uint32_t number, pippin_proto *out);

/* These scan the whole message. An absent field is empty or zero; of a repeated one, the last counts. */
bool pippin_proto_find(pippin_proto message, uint32_t number, pippin_proto *out);
pippin_proto pippin_proto_child(pippin_proto message, uint32_t number);
int64_t pippin_proto_int(pippin_proto message, uint32_t number);
size_t pippin_proto_count(pippin_proto message, uint32_t number);
/* The member of a `oneof` that fills the message, apart from fields numbered `limit` or more; 0 when there is none. */
uint32_t pippin_proto_choice(pippin_proto message, uint32_t limit, pippin_proto *out);

/* A repeated number, packed or not. Start from `{message, number, wire}`. */
typedef struct {
    pippin_proto rest;
    uint32_t number;
    pippin_wire wire;
    pippin_bytes packed;
} pippin_proto_numbers;
bool pippin_proto_next_number(pippin_proto_numbers *numbers, uint64_t *bits);

bool pippin_proto_is(pippin_proto string, const char *text);
/* Copies a string, which must be UTF-8 without NULs. */
pippin_status pippin_proto_text(pippin_arena *arena, pippin_proto string, const char **out, pippin_error *err);
/* For messages: the arguments of "%.*s". */
#define PIPPIN_PROTO_SHOW(string) (int)pippin_min((string).bytes.size, 200), (const char *)(string).bytes.data

#endif
