#include "tasks/convert/seal.h"

#include <string.h>

#include "base/file.h"
#include "formats/digest.h"

static pippin_status write_seal(pippin_bytes content, const char *name, pippin_buffer *out, pippin_error *err) {
    pippin_sha256 hash;
    PIPPIN_TRY(pippin_sha256_of(content.data, content.size, &hash, err));
    bool markdown = pippin_ends_with(name, ".md");
    const char *opening = markdown ? "<!--" : pippin_ends_with(name, ".py") ? "#" : "//";
    pippin_buffer_format(out, "%s pippin updates this file until you edit it. Checksum: %.16s%s\n", opening, hash.hex,
                         markdown ? " -->" : "");
    return pippin_buffer_status(out, err);
}

pippin_status pippin_seal(pippin_buffer *text, const char *name, pippin_error *err) {
    pippin_buffer_add_byte(text, '\n');
    PIPPIN_TRY(pippin_buffer_status(text, err));
    return write_seal((pippin_bytes){(const uint8_t *)text->data, text->size}, name, text, err);
}

pippin_status pippin_seal_check(const char *path) {
    pippin_bytes file;
    PIPPIN_TRY(pippin_map_file(path, &file, NULL));
    size_t start = file.size ? file.size - 1 : 0;
    while (start && file.data[start - 1] != '\n') start--;
    pippin_buffer seal = {0};
    pippin_status status = start ? write_seal((pippin_bytes){file.data, start}, path, &seal, NULL) : PIPPIN_ERR_FORMAT;
    if (status == PIPPIN_OK && (seal.size != file.size - start || memcmp(seal.data, file.data + start, seal.size) != 0))
        status = PIPPIN_ERR_FORMAT;
    pippin_buffer_free(&seal);
    pippin_unmap_file(&file);
    return status;
}
