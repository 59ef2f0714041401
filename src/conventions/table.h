/* The conventions, for builders that write one. convention.c lists them in the order in which they are tried. */
#ifndef PIPPIN_CONVENTIONS_TABLE_H
#define PIPPIN_CONVENTIONS_TABLE_H

#include "conventions/convention.h"

/* Metadata: the function depends on its number of tokens only inside the lowered delta rule. Once that has been fused
 * it takes any number, and nothing is padded. */
#define PIPPIN_ANY_LENGTH_KEY "pippin.any_length_when_fused"

extern const pippin_convention pippin_stateful_convention, pippin_hybrid_convention, pippin_stateless_convention,
    pippin_anemll_convention;

#endif
