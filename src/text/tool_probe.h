/* What a template does with tools, found by rendering small conversations. A vocabulary would not tell: models keep
 * marks that they no longer use. */
#ifndef PIPPIN_TEXT_TOOL_PROBE_H
#define PIPPIN_TEXT_TOOL_PROBE_H

#include "text/chat.h"
#include "text/tools.h"

/* Fills in the format, and what the template takes and writes. `variables` may be NULL. */
pippin_status pippin_tools_probe(pippin_tools *tools, const pippin_chat_template *chat, const pippin_json *variables,
                                 pippin_error *err);

#endif
