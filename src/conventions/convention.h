/* How a language model's package names its inputs, states and outputs. Each has a role. The decoder fills them by role,
 * and builders declare them from the same ports, so a name is spelled in one place. */
#ifndef PIPPIN_CONVENTIONS_CONVENTION_H
#define PIPPIN_CONVENTIONS_CONVENTION_H

#include "graph/graph.h"

/* Metadata: the function depends on its number of tokens only inside the lowered delta rule. Once that has been fused
 * it takes any number, and nothing is padded. */
#define PIPPIN_ANY_LENGTH_KEY "pippin.any_length_when_fused"
/* The name of every convention's PIPPIN_ROLE_LOGITS, and of a decision model's output. */
#define PIPPIN_LOGITS "logits"
#define PIPPIN_RECURRENT_PREFIX "new_"      /* Likewise, of PIPPIN_ROLE_RECURRENT. */
#define PIPPIN_SLIDING_CACHE "SlidingCache" /* In the names of a second pair of caches, as long as the first. */
/* A model with an MTP head has this function for it. That and the model's own functions then end with this output,
 * [1, Q, width]: the stream after the final norm. */
#define PIPPIN_MTP_FUNCTION "mtp"
#define PIPPIN_FINAL_HIDDEN "finalHiddenStates"

/* A call has Q rows, of which the last may be padding. */
typedef enum {
    /* Inputs. */
    PIPPIN_ROLE_TOKENS,       /* [1, Q] */
    PIPPIN_ROLE_POSITIONS,    /* [Q] or [1, Q] */
    PIPPIN_ROLE_FIRST_SLOT,   /* [1]: where the call writes the cache. */
    PIPPIN_ROLE_VALID_LENGTH, /* [1]: how many rows are real. */
    PIPPIN_ROLE_CAUSAL_MASK,  /* [1, 1, Q, E], additive. Without a first slot, the call writes from E - Q up to E. */
    PIPPIN_ROLE_PADDING_MASK, /* [1, Q]: 1 for a real row. */
    PIPPIN_ROLE_HIDDEN,       /* [1, Q, width]: for an MTP head, the final hidden state before each token. */
    PIPPIN_ROLE_RECURRENT,    /* Any that comes back as an output, with the port's name before its own. */
    /* States, [..., slots, size]. Without any, each call takes the whole text. */
    PIPPIN_ROLE_KEYS,
    PIPPIN_ROLE_VALUES,
    PIPPIN_ROLE_KV, /* Any that has the port's name within its own. */
    /* Outputs. */
    PIPPIN_ROLE_LOGITS, /* [1, Q, vocabulary], or only the last row. */
    PIPPIN_ROLE_COUNT
} pippin_role;

typedef struct {
    const char *name, *alias; /* pippin writes the first. NULL where the convention has no such port. */
    bool optional;
} pippin_port;

/* What a publisher's app gives an input of a package. In a linked function (link.h) nodes do that. */
typedef enum {
    PIPPIN_GIVEN_TOKENS,
    PIPPIN_GIVEN_POSITIONS,
    PIPPIN_GIVEN_FIRST_SLOT,
    PIPPIN_GIVEN_MASK,
    PIPPIN_GIVEN_HIDDEN, /* The result of the part before, or the tokens' embedding. */
    PIPPIN_GIVEN_COS,    /* Of the positions' angles, twice over. */
    PIPPIN_GIVEN_SIN,
    PIPPIN_GIVEN_WRITE_MASK, /* 1 for the token's slot, and 0 for the others. */
    PIPPIN_GIVEN_ZEROS,
    PIPPIN_GIVEN_COUNT
} pippin_given;

typedef struct {
    const char *name;
    pippin_given given;
    bool optional; /* A package with layers need not take it. */
} pippin_input_wire;

typedef struct pippin_convention pippin_convention;
typedef struct pippin_linker pippin_linker;

/* One function's features by role. Where a role has many, this is the first. */
typedef struct {
    const pippin_convention *convention;
    const pippin_function *function;
    const pippin_feature *of[PIPPIN_ROLE_COUNT];
} pippin_ports;

struct pippin_convention {
    const char *name;
    const char *contract; /* How an app drives a package that pippin writes in it; NULL if it writes none. */
    pippin_port ports[PIPPIN_ROLE_COUNT];
    float blocked;                            /* The causal mask's entry for a key that is not seen. */
    const char *prefill;                      /* A second function, which only fills the cache. May be NULL. */
    bool (*check)(const pippin_ports *ports); /* Whatever else it demands of a function. May be NULL. */
    bool slots_last;                          /* A state may be [..., 1, slots]. */

    /* The rest is for packages that have to be linked. `ports` are then those of the linked function. */
    const pippin_input_wire *wires;                 /* The packages' inputs, up to one without a name. */
    const char *hidden_output;                      /* What a part hands on; without it, its first output. */
    const char *embedding_file, *rotation_files[2]; /* Raw fp16 tables. Without them, the source gives these. */
    bool shares_states;                             /* States of one name in several parts are one. */
    bool stands_alone;                              /* One package with these inputs is a whole model. */
    struct {
        const char *file, *stop_ids, *tokenizer_name; /* A JSON file beside the packages, and its keys. */
        const char *tokenizer_folder;
    } settings;
    /* For a folder of parts: files of which any marks it, a further test or NULL, and what joins the parts. */
    const char *manifests[2];
    bool (*holds)(const char *folder);
    pippin_status (*link)(pippin_linker *linker);
};

const pippin_convention *pippin_convention_at(size_t index); /* NULL past the last. */
/* The one that a checkpoint's graph takes: with a KV cache or without, and then with recurrent layers or without. */
const pippin_convention *pippin_convention_for(bool caches, bool recurs);
const pippin_convention *pippin_convention_of_mtp(void); /* Not in the table, since it is no model by itself. */
/* The one whose manifest the folder holds; NULL for a package, or any other folder. */
const pippin_convention *pippin_convention_of_folder(const char *folder);

/* The function that generates text in place of this one: the one that was linked from it, or else itself. */
pippin_function *pippin_generating_function(const pippin_graph *graph, pippin_function *function);
/* Which axis of a state, from the end, counts its slots. */
static inline int pippin_state_slot_axis(const pippin_convention *convention, const pippin_shape *state) {
    return convention->slots_last && pippin_shape_from_end(state, 2) == 1 ? 1 : 2;
}

/* Whether the function has every port that is not optional, and no other input or state. One that only fills the cache
 * needs no logits. */
bool pippin_ports_bind(const pippin_convention *convention, const pippin_function *function, bool needs_logits,
                       pippin_ports *out);
/* The output that gives a recurrent input back; NULL for any other input. */
const pippin_feature *pippin_ports_recurrent_output(const pippin_ports *ports, const pippin_feature *input);
/* PIPPIN_ERR_UNSUPPORTED, with a message that lists what the function has, and what the nearest convention wants. */
pippin_status pippin_ports_refuse(const pippin_function *function, pippin_error *err);

#endif
