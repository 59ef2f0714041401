#include "formats/digest.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "base/file.h"

enum { PIECE = 1 << 20 }; /* Hashed and then copied while it is in the cache. */

static EVP_MD_CTX *start_hash(void) {
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    if (hasher && EVP_DigestInit_ex(hasher, EVP_sha256(), NULL)) return hasher;
    EVP_MD_CTX_free(hasher);
    return NULL;
}

static bool end_hash(EVP_MD_CTX *hasher, pippin_sha256 *out) {
    unsigned char bytes[EVP_MAX_MD_SIZE];
    if (!EVP_DigestFinal_ex(hasher, bytes, NULL)) return false;
    *out = (pippin_sha256){{0}};
    for (size_t i = 0; i + 1 < sizeof out->hex; i++)
        out->hex[i] = "0123456789abcdef"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return true;
}

pippin_hasher pippin_hasher_start(void) {
    EVP_MD_CTX *context = start_hash();
    return (pippin_hasher){context, !context};
}

void pippin_hasher_add(pippin_hasher *hasher, pippin_bytes bytes, bool mapped) {
    for (pippin_bytes piece;
         !hasher->failed && bytes.size && pippin_take_bytes(&bytes, pippin_min(bytes.size, PIECE), &piece);) {
        hasher->failed = !EVP_DigestUpdate(hasher->context, piece.data, piece.size);
        if (mapped) pippin_release_mapped(piece.data, piece.size);
    }
}

pippin_status pippin_hasher_finish(pippin_hasher *hasher, pippin_sha256 *out, pippin_error *err) {
    bool ok = !hasher->failed && end_hash(hasher->context, out);
    EVP_MD_CTX_free(hasher->context);
    return ok ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status hash_pieces(pippin_bytes bytes, bool mapped, pippin_sha256 *out, pippin_error *err) {
    pippin_hasher hasher = pippin_hasher_start();
    pippin_hasher_add(&hasher, bytes, mapped);
    return pippin_hasher_finish(&hasher, out, err);
}

pippin_status pippin_sha256_of(const void *data, size_t size, pippin_sha256 *out, pippin_error *err) {
    return hash_pieces((pippin_bytes){data, size}, false, out, err);
}

pippin_status pippin_file_record_of(const char *path, pippin_file_record *out, pippin_error *err) {
    pippin_bytes file;
    PIPPIN_TRY(pippin_map_file(path, &file, err));
    *out = (pippin_file_record){path, file.size};
    pippin_status status = hash_pieces(file, true, &out->sha256, err);
    pippin_unmap_file(&file);
    return status;
}

static pippin_status fail_output(const pippin_output *output, pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", output->record.path, strerror(errno));
}

pippin_status pippin_output_open(pippin_output *output, const char *path, pippin_error *err) {
    *output = (pippin_output){{path}, -1, start_hash()};
    if (!output->hasher) return pippin_fail_nomem(err);
    output->descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return output->descriptor < 0 ? fail_output(output, err) : PIPPIN_OK;
}

pippin_status pippin_output_write(pippin_output *output, const void *data, size_t size, pippin_error *err) {
    for (const char *next = data; size;) {
        ssize_t written = write(output->descriptor, next, pippin_min(size, PIECE));
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return fail_output(output, err);
        if (!EVP_DigestUpdate(output->hasher, next, (size_t)written)) return pippin_fail_nomem(err);
        next += written, size -= (size_t)written;
        output->record.bytes += (uint64_t)written;
    }
    return PIPPIN_OK;
}

pippin_status pippin_output_finish(pippin_output *output, pippin_error *err) {
    int descriptor = output->descriptor;
    output->descriptor = -1;
    if (close(descriptor)) return fail_output(output, err);
    return end_hash(output->hasher, &output->record.sha256) ? PIPPIN_OK : pippin_fail_nomem(err);
}

void pippin_output_close(pippin_output *output) {
    if (output->descriptor >= 0) close(output->descriptor);
    EVP_MD_CTX_free(output->hasher);
    output->descriptor = -1;
    output->hasher = NULL;
}

pippin_status pippin_output_save(const char *path, const void *data, size_t size, pippin_file_record *out,
                                 pippin_error *err) {
    pippin_output output;
    pippin_status status = pippin_output_open(&output, path, err);
    if (status == PIPPIN_OK) status = pippin_output_write(&output, data, size, err);
    if (status == PIPPIN_OK) status = pippin_output_finish(&output, err);
    pippin_output_close(&output);
    *out = output.record;
    return status;
}
