#include "formats/protobuf.h"

#include "base/utf8.h"

enum { MAX_FIELD_NUMBER = (1 << 29) - 1 };

static bool take_varint(pippin_bytes *from, uint64_t *out) {
    *out = 0;
    uint8_t byte;
    for (unsigned shift = 0; shift < 64 && pippin_take(from, &byte, 1); shift += 7) {
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static bool take_number(pippin_bytes *from, pippin_wire wire, uint64_t *out) {
    *out = 0;
    switch (wire) {
    case PIPPIN_WIRE_VARINT: return take_varint(from, out);
    case PIPPIN_WIRE_FIXED64: return pippin_take(from, out, 8);
    case PIPPIN_WIRE_FIXED32: return pippin_take(from, out, 4);
    default: return false;
    }
}

static bool give_up(pippin_proto *rest, const uint8_t *where) {
    if (!*rest->damage) *rest->damage = where;
    rest->bytes.size = 0;
    return false;
}

static pippin_proto empty_like(pippin_proto message) {
    return (pippin_proto){{(const uint8_t *)"", 0}, message.damage};
}

bool pippin_proto_next_field(pippin_proto *rest, pippin_proto_field *out) {
    if (!rest->bytes.size) return false;
    const uint8_t *start = rest->bytes.data;
    uint64_t tag, size;
    if (!take_varint(&rest->bytes, &tag) || tag >> 3 == 0 || tag >> 3 > MAX_FIELD_NUMBER) return give_up(rest, start);
    *out = (pippin_proto_field){
        .number = (uint32_t)(tag >> 3), .wire = (pippin_wire)(tag & 7), .bits = 0, .content = empty_like(*rest)};
    bool whole = out->wire == PIPPIN_WIRE_BYTES
                     ? take_varint(&rest->bytes, &size) && pippin_take_bytes(&rest->bytes, size, &out->content.bytes)
                     : take_number(&rest->bytes, out->wire, &out->bits);
    return whole || give_up(rest, start);
}

static bool next_numbered(pippin_proto *rest, uint32_t number, pippin_wire wire, pippin_proto_field *out) {
    for (const uint8_t *start = rest->bytes.data; pippin_proto_next_field(rest, out); start = rest->bytes.data)
        if (out->number == number) return out->wire == wire || give_up(rest, start);
    return false;
}

bool pippin_proto_next(pippin_proto *rest, uint32_t number, pippin_proto *out) {
    pippin_proto_field field;
    if (!next_numbered(rest, number, PIPPIN_WIRE_BYTES, &field)) return false;
    *out = field.content;
    return true;
}

bool pippin_proto_find(pippin_proto message, uint32_t number, pippin_proto *out) {
    *out = empty_like(message);
    bool found = false;
    while (pippin_proto_next(&message, number, out)) found = true;
    return found;
}

pippin_proto pippin_proto_child(pippin_proto message, uint32_t number) {
    pippin_proto child;
    pippin_proto_find(message, number, &child);
    return child;
}

int64_t pippin_proto_int(pippin_proto message, uint32_t number) {
    uint64_t bits = 0;
    for (pippin_proto_field field; next_numbered(&message, number, PIPPIN_WIRE_VARINT, &field);) bits = field.bits;
    return (int64_t)bits;
}

size_t pippin_proto_count(pippin_proto message, uint32_t number) {
    size_t count = 0;
    for (pippin_proto item; pippin_proto_next(&message, number, &item);) count++;
    return count;
}

uint32_t pippin_proto_choice(pippin_proto message, uint32_t limit, pippin_proto *out) {
    *out = empty_like(message);
    uint32_t number = 0;
    for (pippin_proto_field field; pippin_proto_next_field(&message, &field);)
        if (field.number < limit && field.wire == PIPPIN_WIRE_BYTES) number = field.number, *out = field.content;
    return number;
}

bool pippin_proto_next_number(pippin_proto_numbers *numbers, uint64_t *bits) {
    while (!numbers->packed.size) {
        const uint8_t *start = numbers->rest.bytes.data;
        pippin_proto_field field;
        if (!pippin_proto_next_field(&numbers->rest, &field)) return false;
        if (field.number != numbers->number) continue;
        if (field.wire != PIPPIN_WIRE_BYTES) {
            *bits = field.bits;
            return field.wire == numbers->wire || give_up(&numbers->rest, start);
        }
        numbers->packed = field.content.bytes;
    }
    const uint8_t *start = numbers->packed.data;
    if (take_number(&numbers->packed, numbers->wire, bits)) return true;
    numbers->packed.size = 0;
    return give_up(&numbers->rest, start);
}

bool pippin_proto_is(pippin_proto string, const char *text) {
    return string.bytes.size == strlen(text) && !memcmp(string.bytes.data, text, string.bytes.size);
}

pippin_status pippin_proto_text(pippin_arena *arena, pippin_proto string, const char **out, pippin_error *err) {
    size_t size = string.bytes.size;
    const char *text = pippin_arena_copy(arena, string.bytes.data, size);
    if (!text) return pippin_fail_nomem(err);
    if (strlen(text) != size || pippin_utf8_valid_prefix(text, size) != size)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "a string holds a NUL or is not UTF-8");
    *out = text;
    return PIPPIN_OK;
}
