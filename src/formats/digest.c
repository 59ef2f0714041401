#include "formats/digest.h"

#include <openssl/evp.h>

#include "base/file.h"

enum { PIECE = 1 << 20 }; /* Hashed and then copied while it is in the cache. */

static bool end_hash(EVP_MD_CTX *hasher, pippin_sha256 *out) {
    unsigned char bytes[EVP_MAX_MD_SIZE];
    if (!EVP_DigestFinal_ex(hasher, bytes, NULL)) return false;
    *out = (pippin_sha256){{0}};
    for (size_t i = 0; i + 1 < sizeof out->hex; i++)
        out->hex[i] = "0123456789abcdef"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return true;
}

pippin_hasher pippin_hasher_start(void) {
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    return (pippin_hasher){.context = context, .failed = !context || !EVP_DigestInit_ex(context, EVP_sha256(), NULL)};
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
    hasher->context = NULL;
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
    *out = (pippin_file_record){.path = path, .bytes = file.size};
    pippin_status status = hash_pieces(file, true, &out->sha256, err);
    pippin_unmap_file(&file);
    return status;
}

pippin_status pippin_output_open(pippin_output *output, const char *path, pippin_error *err) {
    *output = (pippin_output){.record = {.path = path}, .hasher = pippin_hasher_start()};
    return pippin_outfile_create(&output->file, path, err);
}

pippin_status pippin_output_write(pippin_output *output, const void *data, size_t size, pippin_error *err) {
    for (pippin_bytes rest = {data, size}, piece;
         rest.size && pippin_take_bytes(&rest, pippin_min(rest.size, PIECE), &piece);) {
        PIPPIN_TRY(pippin_outfile_write(&output->file, piece.data, piece.size, err));
        pippin_hasher_add(&output->hasher, piece, false);
        output->record.bytes += piece.size;
    }
    return PIPPIN_OK;
}

pippin_status pippin_output_finish(pippin_output *output, pippin_error *err) {
    return pippin_hasher_finish(&output->hasher, &output->record.sha256, err);
}

void pippin_output_close(pippin_output *output) {
    pippin_outfile_close(&output->file, false);
    EVP_MD_CTX_free(output->hasher.context);
    output->hasher.context = NULL;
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
