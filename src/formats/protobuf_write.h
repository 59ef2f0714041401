/* The protobuf wire format, appended to a buffer. Running out of memory shows there. */
#ifndef PIPPIN_FORMATS_PROTOBUF_WRITE_H
#define PIPPIN_FORMATS_PROTOBUF_WRITE_H

#include "base/buffer.h"

void pippin_proto_put_varint(pippin_buffer *out, uint64_t bits); /* Without a tag, as in packed numbers. */

/* As proto3 does, these two leave out a zero and a NULL. */
void pippin_proto_put_int(pippin_buffer *out, uint32_t number, int64_t value);
void pippin_proto_put_float(pippin_buffer *out, uint32_t number, float value); /* Even 0, as in a oneof. */
void pippin_proto_put_text(pippin_buffer *out, uint32_t number, const char *text);

/* Around the content of a message, of bytes or of packed numbers. `end` takes what `begin` returned. */
size_t pippin_proto_begin(pippin_buffer *out, uint32_t number);
void pippin_proto_end(pippin_buffer *out, size_t start);

/* Makes the statement or block that follows the content of field `number`. Do not jump out of it. */
#define PIPPIN_PROTO_IN(out, number) PIPPIN_PROTO_SCOPE(out, number, __COUNTER__)
#define PIPPIN_PROTO_SCOPE(out, number, id) PIPPIN_PROTO_LOOP(out, number, id)
#define PIPPIN_PROTO_LOOP(out, number, id)                                                                             \
    for (size_t start##id = pippin_proto_begin((out), (number)), open##id = 1; open##id;                               \
         pippin_proto_end((out), start##id), open##id = 0)

#endif
