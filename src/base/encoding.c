#include "base/encoding.h"

#include <errno.h>

#include "base/file.h"
#include "base/utf8.h"

pippin_status pippin_transcoder_open(pippin_transcoder *transcoder, pippin_encoding encoding, pippin_error *err) {
    *transcoder = (pippin_transcoder){.encoding = encoding};
    if (!encoding.name) return PIPPIN_OK;
    iconv_t converter = iconv_open("UTF-8", encoding.name);
    if ((intptr_t)converter == -1)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "no encoding is named '%s'; `iconv -l` lists them", encoding.name);
    transcoder->converter = converter;
    return PIPPIN_OK;
}

void pippin_transcode(pippin_transcoder *transcoder, const void *data, size_t size, pippin_buffer *out) {
    pippin_buffer *pending = &transcoder->pending;
    pippin_buffer_add(transcoder->converter ? pending : out, data, size);
    out->failed |= pending->failed;
    if (!transcoder->converter || transcoder->broken || out->failed) return;
    char *from = pending->data;
    size_t left = pending->size;
    int cause;
    do {
        char block[4096], *to = block;
        size_t room = sizeof block;
        /* No input makes iconv give up a letter that it held back for a possible accent. */
        cause = iconv(transcoder->converter, size ? &from : NULL, &left, &to, &room) == (size_t)-1 ? errno : 0;
        pippin_buffer_add(out, block, sizeof block - room);
    } while (cause == E2BIG);
    transcoder->broken = cause == EILSEQ || (!size && pending->size);
    if (left) memmove(pending->data, from, left);
    pippin_buffer_truncate(pending, left);
}

void pippin_transcoder_close(pippin_transcoder *transcoder) {
    if (transcoder->converter) iconv_close(transcoder->converter);
    pippin_buffer_free(&transcoder->pending);
}

pippin_status pippin_fail_encoding(pippin_encoding encoding, size_t line, pippin_error *err) {
    if (!encoding.option) return pippin_fail(err, PIPPIN_ERR_FORMAT, "line %zu is not UTF-8; save it as UTF-8", line);
    return pippin_fail(err, PIPPIN_ERR_FORMAT,
                       "line %zu is not %s text; name its encoding with %s, such as windows-1252 or utf-16", line,
                       encoding.name ? encoding.name : "UTF-8", encoding.option);
}

pippin_status pippin_decode_text(pippin_encoding encoding, bool exact, const void *data, size_t size,
                                 pippin_buffer *out, pippin_error *err) {
    pippin_transcoder transcoder;
    PIPPIN_TRY(pippin_transcoder_open(&transcoder, encoding, err));
    if (size) pippin_transcode(&transcoder, data, size, out);
    pippin_transcode(&transcoder, "", 0, out);
    pippin_transcoder_close(&transcoder);
    PIPPIN_TRY(pippin_buffer_status(out, err));

    const char *text = pippin_buffer_text(out);
    size_t valid = pippin_utf8_valid_prefix(text, exact ? out->size : strlen(text)), kept = 0, line = 1;
    for (size_t at = strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3; at < valid; at++) {
        char byte = text[at];
        if (!exact && byte == '\r') byte = '\n', at += text[at + 1] == '\n';
        line += byte == '\n';
        out->data[kept++] = byte;
    }
    if (valid < out->size || transcoder.broken) return pippin_fail_encoding(encoding, line, err);
    pippin_buffer_truncate(out, kept);
    return PIPPIN_OK;
}

pippin_status pippin_read_encoded_file(const char *path, pippin_encoding encoding, pippin_buffer *out,
                                       pippin_error *err) {
    pippin_bytes file = {0};
    PIPPIN_TRY(pippin_map_file(path, &file, err));
    pippin_status status = pippin_decode_text(encoding, false, file.data, file.size, out, err);
    pippin_unmap_file(&file);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}
