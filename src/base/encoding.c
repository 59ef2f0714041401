#include "base/encoding.h"

#include "base/file.h"
#include "base/utf8.h"

enum { SNIFFED_BYTES = 256 };

typedef enum { UTF8, UTF16_LITTLE, UTF16_BIG, UTF32 } encoding;

static bool starts_with(const uint8_t *data, size_t size, const char *mark, size_t mark_size) {
    return size >= mark_size && !memcmp(data, mark, mark_size);
}

static encoding detect(const uint8_t *data, size_t size) {
    if (starts_with(data, size, "\xff\xfe\0\0", 4) || starts_with(data, size, "\0\0\xfe\xff", 4)) return UTF32;
    if (starts_with(data, size, "\xff\xfe", 2)) return UTF16_LITTLE;
    if (starts_with(data, size, "\xfe\xff", 2)) return UTF16_BIG;
    /* Without a mark the evidence must be strong, since UTF-8 may hold a NUL too. */
    size_t units = pippin_min(size, SNIFFED_BYTES) / 2, nuls[2] = {0, 0};
    if (size % 2 || units < 2) return UTF8;
    for (size_t i = 0; i < units * 2; i++) nuls[i % 2] += !data[i];
    if (nuls[0] * 4 < units && nuls[1] * 2 > units) return UTF16_LITTLE;
    if (nuls[1] * 4 < units && nuls[0] * 2 > units) return UTF16_BIG;
    return UTF8;
}

bool pippin_is_utf16(const void *data, size_t size) {
    encoding found = detect(data, size);
    return found == UTF16_LITTLE || found == UTF16_BIG;
}

bool pippin_is_wide_text(const void *data, size_t size) { return detect(data, size) != UTF8; }

static uint32_t unit_at(const uint8_t *data, bool big) { return (uint32_t)data[!big] << 8 | data[big]; }

static pippin_status decode_utf16(const uint8_t *data, size_t size, bool big, pippin_buffer *out, pippin_error *err) {
    if (size % 2) return pippin_fail(err, PIPPIN_ERR_FORMAT, "UTF-16 text is cut off in its last character");
    for (size_t at = unit_at(data, big) == 0xfeff ? 2 : 0; at < size; at += 2) {
        uint32_t code = unit_at(data + at, big);
        if (code >= 0xd800 && code < 0xe000) {
            uint32_t low = at + 2 < size ? unit_at(data + at + 2, big) : 0;
            if (code >= 0xdc00 || low < 0xdc00 || low >= 0xe000)
                return pippin_fail(err, PIPPIN_ERR_FORMAT, "invalid UTF-16 at byte %zu", at);
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
            at += 2;
        }
        char bytes[4];
        pippin_buffer_add(out, bytes, pippin_utf8_encode(code, bytes));
    }
    return pippin_buffer_status(out, err);
}

pippin_status pippin_decode_text(const void *data, size_t size, pippin_buffer *out, pippin_error *err) {
    if (!size) return pippin_buffer_status(out, err);
    encoding found = detect(data, size);
    if (found == UTF32) return pippin_fail(err, PIPPIN_ERR_FORMAT, "the text is UTF-32; save it as UTF-8");
    if (found != UTF8) return decode_utf16(data, size, found == UTF16_BIG, out, err);
    const char *text = data;
    size_t valid = pippin_utf8_valid_prefix(text, size);
    if (valid < size) {
        size_t line = 1;
        for (size_t i = 0; i < valid; i++) line += text[i] == '\n';
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "invalid UTF-8 at byte %zu (line %zu); save the text as UTF-8",
                           valid, line);
    }
    size_t mark = starts_with(data, size, "\xef\xbb\xbf", 3) ? 3 : 0;
    pippin_buffer_add(out, text + mark, size - mark);
    return pippin_buffer_status(out, err);
}

pippin_status pippin_read_text_file(const char *path, pippin_buffer *out, pippin_error *err) {
    pippin_bytes file = {0};
    PIPPIN_TRY(pippin_map_file(path, &file, err));
    pippin_status status = pippin_decode_text(file.data, file.size, out, err);
    pippin_unmap_file(&file);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}
