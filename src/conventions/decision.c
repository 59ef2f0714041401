#include "conventions/decision.h"

const char *const pippin_segmented_names[PIPPIN_SEGMENTED_INPUTS] = {[PIPPIN_SEGMENTED_TOKENS] = "input_ids",
                                                                     [PIPPIN_SEGMENTED_COS] = "cos",
                                                                     [PIPPIN_SEGMENTED_SIN] = "sin",
                                                                     [PIPPIN_SEGMENTED_VALID] = "valid",
                                                                     [PIPPIN_SEGMENTED_TAIL_ONEHOT] = "tail_onehot",
                                                                     [PIPPIN_SEGMENTED_SEGMENT] = "segment",
                                                                     [PIPPIN_SEGMENTED_LAG_KEEP] = "lag_keep",
                                                                     [PIPPIN_SEGMENTED_LAG_TAIL] = "lag_tail",
                                                                     [PIPPIN_SEGMENTED_SEG_CHUNKS] = "seg_chunks",
                                                                     [PIPPIN_SEGMENTED_CONT] = "cont",
                                                                     [PIPPIN_SEGMENTED_LAST_SEG] = "last_seg"};
