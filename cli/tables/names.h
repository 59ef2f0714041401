/* What a column's name says about it. */
#ifndef PIPPIN_CLI_TABLES_NAMES_H
#define PIPPIN_CLI_TABLES_NAMES_H

#include "base/names.h"

typedef enum {
    PIPPIN_COLUMN_UNKNOWN,
    PIPPIN_COLUMN_ID,   /* id, ticket_id, "Ticket ID" and ticketId, but not "paid". */
    PIPPIN_COLUMN_TEXT, /* What someone wrote: text, subject, body and the like. */
    PIPPIN_COLUMN_LABEL,
    PIPPIN_COLUMN_DOUBTFUL /* A `state` may be all that matters or part of an address, and a `category` a label. */
} pippin_column_kind;

pippin_column_kind pippin_column_kind_of(const char *name);

#endif
