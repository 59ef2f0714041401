/* FluidInference's decoder: Apple's stateful recipe, but the app embeds and supplies the rotation, and gets the last
 * token's logits alone. */
#include "conventions/link.h"
#include "conventions/table.h"

const pippin_convention pippin_fluid_convention = {
    .name = "fluid",
    .ports = {PIPPIN_LINKED_INPUTS, PIPPIN_LINKED_LOGITS, [PIPPIN_ROLE_KV] = {.name = "_cache_"}},
    .blocked = -PIPPIN_FP16_MAX,
    .wires = (const pippin_input_wire[]){{"hidden_states", PIPPIN_GIVEN_HIDDEN},
                                         {"position_cos", PIPPIN_GIVEN_COS},
                                         {"position_sin", PIPPIN_GIVEN_SIN},
                                         {"attention_mask", PIPPIN_GIVEN_MASK},
                                         {0}},
    .stands_alone = true,
};
