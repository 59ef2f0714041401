/* Weight files (weight.bin): a header, then a record and a payload per tensor, each starting on a multiple of 64. */
#ifndef PIPPIN_FORMATS_BLOB_H
#define PIPPIN_FORMATS_BLOB_H

#include "base/map.h"
#include "graph/graph.h"

enum { PIPPIN_BLOB_ALIGNMENT = 64, PIPPIN_BLOB_VERSION = 2, PIPPIN_MAX_BLOB_FILES = 4096 };
#define PIPPIN_BLOB_SENTINEL 0xdeadbeefu
#define PIPPIN_MODEL_PATH "@model_path/" /* Stands for the model file's folder. */

typedef struct {
    uint32_t count, version;
    uint8_t reserved[56];
} pippin_blob_header;

typedef struct {
    uint32_t sentinel, dtype;
    uint64_t size, offset; /* Of the payload. */
    uint64_t unused_bits;  /* In its last byte. Uninitialised in older files, so only types under a byte have it. */
    uint8_t reserved[32];
} pippin_blob_record;

/* The weight files of one model. Start from `{graph, folder}`. */
typedef struct {
    pippin_graph *graph;
    const char *folder;
    pippin_map files;
} pippin_blobs;

/* Points `constant`, whose type is set and concrete, at the payload of the record at `offset`. */
pippin_status pippin_blobs_attach(pippin_blobs *blobs, pippin_bytes file_name, uint64_t offset, pippin_value *constant,
                                  pippin_error *err);
void pippin_blobs_free(pippin_blobs *blobs); /* The files stay mapped with the graph. */

#endif
