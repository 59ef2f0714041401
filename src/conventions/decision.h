/* The inputs of decision models, which answer many questions behind one prefix in a call. Their builders and the code
 * that fills them take the names from here. Every layout's output is PIPPIN_LOGITS [N]. */
#ifndef PIPPIN_CONVENTIONS_DECISION_H
#define PIPPIN_CONVENTIONS_DECISION_H

#include "conventions/convention.h"

/* In every layout, [N]: the row of each option, and that of its question's end. */
#define PIPPIN_DECISION_CANDIDATES "cand_idx"
#define PIPPIN_DECISION_QUERIES "query_idx"

/* Kai's layout, of L tokens. */
#define PIPPIN_MASKED_TOKENS "input_ids"            /* [1, L] */
#define PIPPIN_MASKED_POSITIONS "position_ids"      /* [1, L] */
#define PIPPIN_MASKED_MASK "mask"                   /* [1, 1, L, L], additive. */
#define PIPPIN_MASKED_PREFIX_LENGTH "prefix_length" /* [1]; only a hybrid checkpoint takes it. */

/* Eos's layout: a prefix of S tokens, then C tokens of questions in blocks of B. The convolution looks K tokens back.
 */
typedef enum {
    PIPPIN_SEGMENTED_TOKENS,      /* [1, S + C] */
    PIPPIN_SEGMENTED_COS,         /* [S + C, rotary size] */
    PIPPIN_SEGMENTED_SIN,         /* Likewise. */
    PIPPIN_SEGMENTED_VALID,       /* [S] */
    PIPPIN_SEGMENTED_TAIL_ONEHOT, /* [K, S] */
    PIPPIN_SEGMENTED_SEGMENT,     /* [C, C] */
    PIPPIN_SEGMENTED_LAG_KEEP,    /* [K, C] */
    PIPPIN_SEGMENTED_LAG_TAIL,    /* [K, C, K] */
    PIPPIN_SEGMENTED_SEG_CHUNKS,  /* [C / B, B, B] */
    PIPPIN_SEGMENTED_CONT,        /* [C] */
    PIPPIN_SEGMENTED_LAST_SEG,    /* [C / B, B] */
    PIPPIN_SEGMENTED_INPUTS
} pippin_segmented_input;

extern const char *const pippin_segmented_names[PIPPIN_SEGMENTED_INPUTS];

#endif
