#include "formats/protobuf_write.h"

#include "formats/protobuf.h"

enum { MAX_VARINT_BYTES = 10 };

static size_t encode_varint(uint64_t bits, uint8_t *bytes) {
    size_t size = 0;
    for (; bits >= 0x80; bits >>= 7) bytes[size++] = (uint8_t)(bits | 0x80);
    bytes[size++] = (uint8_t)bits;
    return size;
}

void pippin_proto_put_varint(pippin_buffer *out, uint64_t bits) {
    uint8_t bytes[MAX_VARINT_BYTES];
    pippin_buffer_add(out, bytes, encode_varint(bits, bytes));
}

void pippin_proto_put_int(pippin_buffer *out, uint32_t number, int64_t value) {
    if (!value) return;
    pippin_proto_put_varint(out, number << 3 | PIPPIN_WIRE_VARINT);
    pippin_proto_put_varint(out, (uint64_t)value);
}

void pippin_proto_put_float(pippin_buffer *out, uint32_t number, float value) {
    pippin_proto_put_varint(out, number << 3 | PIPPIN_WIRE_FIXED32);
    pippin_buffer_add(out, &value, sizeof value);
}

void pippin_proto_put_text(pippin_buffer *out, uint32_t number, const char *text) {
    if (!text) return;
    PIPPIN_PROTO_IN(out, number) pippin_buffer_add_text(out, text);
}

size_t pippin_proto_begin(pippin_buffer *out, uint32_t number) {
    pippin_proto_put_varint(out, number << 3 | PIPPIN_WIRE_BYTES);
    return out->size;
}

/* The content moves up to make room for its length, once per level of nesting. */
void pippin_proto_end(pippin_buffer *out, size_t start) {
    uint8_t length[MAX_VARINT_BYTES];
    size_t size = out->size - start, length_size = encode_varint(size, length);
    if (!pippin_buffer_extend(out, length_size)) return;
    memmove(out->data + start + length_size, out->data + start, size);
    memcpy(out->data + start, length, length_size);
}
