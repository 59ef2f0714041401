/* Finds the delimiter and the header of delimited text from its first rows. */
#ifndef PIPPIN_CLI_TABLES_LAYOUT_H
#define PIPPIN_CLI_TABLES_LAYOUT_H

#include "tables/table.h"

/* Drops every line above the header. `*delimiter` is 0 for a single column. */
pippin_status pippin_layout_find(pippin_lines *lines, const pippin_table_options *options, char *delimiter,
                                 pippin_error *err);

#endif
