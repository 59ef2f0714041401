/* Reads a table that is held in memory. */
#ifndef PIPPIN_TEST_MEMORY_TABLE_H
#define PIPPIN_TEST_MEMORY_TABLE_H

#include "base/bytes.h"
#include "support/check.h"
#include "tables/table.h"

static const char *const SAMPLE_TABLES[] = {
    "Tickets\r\n\r\nid;text;;\r\n1;\"caf\xe9\r\n\"\"two\"\"\";;\r\n2;\"open\r\n3;a;b;c\r\nid;text;;\r\n4;d\n5;e\n6;"
    "f\n7;g\n",
    "\xef\xbb\xbfsep=|\nid| text\n1| a\n\n2| \"b\" \n",
    "{\"id\": 1,\n  \"text\": [\"a\\\"\"]\n}\n{\"id\": 2, \n\"three\"\n{\"id\": 4}",
};

typedef struct {
    const char *data;
    size_t size, piece;
    const char *encoding;
} memory_source;

static inline pippin_status read_memory(void *context, char *data, size_t capacity, size_t *size, pippin_error *err) {
    (void)err;
    memory_source *source = context;
    *size = pippin_min(pippin_min(capacity, source->piece), source->size);
    memcpy(data, source->data, *size);
    source->data += *size;
    source->size -= *size;
    return PIPPIN_OK;
}

/* Writes every row to `out`, which may be NULL, and checks what holds for any input. */
static inline pippin_status read_table(memory_source source, pippin_buffer *out) {
    size_t size = source.size;
    pippin_table *table;
    pippin_table_row row;
    pippin_error err;
    pippin_table_source stream = {read_memory, NULL, &source};
    pippin_status status =
        pippin_table_open(stream, &(pippin_table_options){.encoding = source.encoding}, &table, &err);
    for (uint64_t last = 0; status == PIPPIN_OK; last = row.line) {
        status = pippin_table_next(table, &row, &err);
        if (status != PIPPIN_OK || !row.line) break;
        require(row.line > last && row.end <= size && (row.value || row.fault));
        if (!out) continue;
        pippin_buffer_format(out, "%llu %s ", (unsigned long long)row.line, row.fault ? row.fault : "");
        if (row.value) pippin_json_put_value(&(pippin_json_writer){.out = out}, NULL, row.value);
    }
    pippin_table_close(table);
    return status;
}

#endif
