/* The conventions. convention.c lists them in the order in which they are tried. */
#ifndef PIPPIN_CONVENTIONS_TABLE_H
#define PIPPIN_CONVENTIONS_TABLE_H

#include "conventions/convention.h"

extern const pippin_convention pippin_stateful_convention, pippin_hybrid_convention, pippin_stateless_convention,
    pippin_anemll_convention, pippin_coreml_llm_convention, pippin_coreml_llm_chunks_convention,
    pippin_dolphin_convention, pippin_fluid_convention;

#endif
