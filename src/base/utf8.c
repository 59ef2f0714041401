#include "base/utf8.h"

#include <utf8proc.h>

size_t pippin_utf8_decode(const char *text, size_t size, uint32_t *code) {
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)size, (int32_t *)code);
    if (length > 0) return (size_t)length;
    *code = size ? (uint8_t)*text : 0;
    return 0;
}

size_t pippin_utf8_encode(uint32_t code, char out[4]) {
    return (size_t)utf8proc_encode_char((int32_t)code, (uint8_t *)out);
}

size_t pippin_utf8_valid_prefix(const char *text, size_t size) {
    size_t at = 0;
    while (at < size) {
        uint32_t code;
        size_t length = (uint8_t)text[at] < 0x80 ? 1 : pippin_utf8_decode(text + at, size - at, &code);
        if (!length) break;
        at += length;
    }
    return at;
}
