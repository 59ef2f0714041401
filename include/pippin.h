/* pippin: converts, runs and checks Core ML language models on any machine.
 *
 * Conventions of the whole API:
 * - A function that can fail returns a pippin_status, and explains a failure in its optional last argument.
 *   The library never exits, aborts or prints.
 * - A result passed through `out` is NULL on failure and belongs to the caller. Destructors accept NULL.
 * - An options struct starts with `size`, which its _INIT macro sets. Later releases only append fields, so a
 *   program built against an older header keeps working. NULL options mean the defaults.
 * - Text is UTF-8. */
#ifndef PIPPIN_H
#define PIPPIN_H

#include "pippin/bench.h"
#include "pippin/cache.h"
#include "pippin/chat.h"
#include "pippin/convert.h"
#include "pippin/core.h"
#include "pippin/decide.h"
#include "pippin/drafter.h"
#include "pippin/embed.h"
#include "pippin/fit.h"
#include "pippin/generate.h"
#include "pippin/grammar.h"
#include "pippin/model.h"
#include "pippin/predict.h"
#include "pippin/schedule.h"
#include "pippin/tokenizer.h"
#include "pippin/tools.h"
#include "pippin/validate.h"

#endif
