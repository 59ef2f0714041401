/* Any instruct model (listing.h). What it has to read is a tree, and each part is computed once: what all prompts
 * share, what one request's share, the rest of a prompt, and the start of some names. The parts of one level share
 * passes. */
#include <stdlib.h>

#include "base/map.h"
#include "cache/prefixes.h"
#include "tasks/decide/backend.h"
#include "tasks/decide/listing.h"

enum { LANES = 16 };
typedef enum { ALL, REQUEST, PROMPT, BRANCH, LEVELS } level;
enum { ASKED, BLANK }; /* The roots. */

typedef struct {
    pippin_sequence *sequence; /* Made when first used. */
    pippin_buffer tokens;
} lane;

typedef struct {
    const pippin_decide_setup *setup;
    const pippin_decoder *decoder;
    lane lanes[LEVELS][LANES]; /* The roots keep their tokens for the next request. */
    lane *root;                /* Of the tree under way. */
} reader;

/* The first `length` tokens of a listing, which are followed by those that the branch's names share. */
typedef struct node {
    pippin_question *const *questions;
    size_t count;
    const pippin_listing *listing;
    const pippin_branch *branch; /* Read at the end; or NULL. */
    size_t length;
    const struct node *parent;
    pippin_sequence *sequence;
} node;

static pippin_status open_reader(pippin_decide_setup *setup, void **state, pippin_error *err) {
    reader *self = *state = calloc(1, sizeof *self);
    if (!self) return pippin_fail_nomem(err);
    self->setup = setup;
    PIPPIN_TRY(pippin_listings_check(setup->chat, err)); /* Before the weights are packed. */
    PIPPIN_TRY(pippin_model_decoder(setup->model, &self->decoder, err));
    setup->max_tokens = pippin_min(setup->max_tokens, self->decoder->context);
    return pippin_sequence_create(self->decoder, &self->lanes[ALL][ASKED].sequence, err);
}

static void close_reader(void *state) {
    reader *self = state;
    for (level depth = ALL; self && depth < LEVELS; depth++)
        for (lane *at = self->lanes[depth]; at < self->lanes[depth] + LANES; at++) {
            pippin_sequence_destroy(at->sequence);
            pippin_buffer_free(&at->tokens);
        }
    free(self);
}

static pippin_status encode(void *state, pippin_request *request, pippin_question *question, pippin_arena *arena,
                            pippin_error *err) {
    (void)request;
    return pippin_listings_encode(((const reader *)state)->setup->chat, question, arena, err);
}

static const pippin_listings *listings_of(const pippin_question *question) { return question->prompt; }

/* What the questions' prompts start with. Each keeps a token of its own, to give logits. */
static node shared_node(pippin_question *const *questions, size_t count) {
    const pippin_listing *first = listings_of(questions[0])->items;
    size_t length = first->count;
    for (size_t i = 0; i < count; i++) {
        const pippin_listings *own = listings_of(questions[i]);
        for (const pippin_listing *at = own->items; at < own->items + own->count; at++) {
            size_t common = 0, most = pippin_min(length, at->count - 1);
            while (common < most && at->tokens[common] == first->tokens[common]) common++;
            length = common;
        }
    }
    return (node){questions, count, first, .length = length};
}

static node branch_node(const pippin_listing *listing, size_t index) {
    const pippin_branch *branch = &listing->branches[index];
    return (node){.listing = listing, .branch = branch, .length = listing->count + branch->depth};
}

/* `*cursor` starts at 0. False past the last child. */
static bool next_child(level depth, const node *parent, size_t *cursor, node *out) {
    if (depth == ALL && *cursor < parent->count) {
        pippin_question *const *first = parent->questions + *cursor;
        *out = shared_node(first, pippin_same_request(first, parent->count - *cursor));
        *cursor += out->count;
        return true;
    }
    while (depth == REQUEST && *cursor < parent->count * PIPPIN_MAX_LISTINGS) {
        const pippin_listings *own = listings_of(parent->questions[*cursor / PIPPIN_MAX_LISTINGS]);
        const pippin_listing *listing = &own->items[(*cursor)++ % PIPPIN_MAX_LISTINGS];
        if (!listing->branch_count) continue;
        *out = branch_node(listing, 0);
        return true;
    }
    if (depth != PROMPT || ++*cursor >= parent->listing->branch_count) return false;
    *out = branch_node(parent->listing, *cursor);
    return true;
}

/* Gives the node a sequence that stands where its parent ends. Without pages a fork would copy the whole cache, so
 * there one sequence goes back and forth. */
static pippin_status start_node(const reader *self, lane *own, node *at, pippin_error *err) {
    at->sequence = self->root->sequence;
    if (at->parent && self->decoder->layout.paged) {
        if (!own->sequence) PIPPIN_TRY(pippin_sequence_create(self->decoder, &own->sequence, err));
        pippin_sequence_fork(at->sequence = own->sequence, at->parent->sequence);
    } else if (at->parent) {
        pippin_sequence_rewind(at->sequence, at->parent->length);
    }
    if (at->sequence != own->sequence || !at->parent) pippin_sequence_keep(at->sequence, at->length);

    size_t held = pippin_sequence_length(at->sequence), listed = at->listing->count;
    if (own->tokens.failed) pippin_buffer_free(&own->tokens);
    pippin_buffer_truncate(&own->tokens, 0);
    for (size_t i = held; i < at->length; i++)
        pippin_buffer_add(&own->tokens, i < listed ? &at->listing->tokens[i] : &at->branch->names->tokens[i - listed],
                          sizeof(int32_t));
    return pippin_buffer_status(&own->tokens, err);
}

static pippin_status run_pass(reader *self, level depth, node *nodes, size_t count, pippin_error *err) {
    pippin_feed feeds[LANES];
    pippin_frame *frames[LANES];
    size_t rows = 0, held = 0;
    for (size_t i = 0; i < count; i++) {
        lane *own = depth == ALL ? self->root : &self->lanes[depth][i];
        PIPPIN_TRY(start_node(self, own, &nodes[i], err));
        feeds[i] = (pippin_feed){.sequence = nodes[i].sequence,
                                 .tokens = (const void *)own->tokens.data,
                                 .count = own->tokens.size / sizeof(int32_t),
                                 .wanted = nodes[i].branch != NULL};
        frames[i] = pippin_sequence_frame(nodes[i].sequence);
        rows += feeds[i].count;
        held = pippin_max(held, nodes[i].length - feeds[i].count);
    }
    if (!rows) return PIPPIN_OK;
    PIPPIN_TRY(pippin_decide_begin_pass(self->setup, frames, count, held + rows));
    PIPPIN_TRY(pippin_decoder_feed(feeds, count, err));
    for (size_t i = 0; i < count; i++)
        if (nodes[i].branch)
            pippin_listing_read(nodes[i].listing, nodes[i].branch, feeds[i].logits, self->decoder->vocab_size);
    return PIPPIN_OK;
}

/* Computes all that lies below the nodes. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by LEVELS */
static pippin_status descend(reader *self, level depth, const node *parents, size_t parent_count, pippin_error *err) {
    node children[LANES], next;
    size_t count = 0, rows = 0, cursor = 0, most = self->decoder->layout.paged ? LANES : 1;
    for (const node *parent = parents; depth < BRANCH && (count || parent < parents + parent_count);) {
        bool done = parent == parents + parent_count;
        if (!done && !next_child(depth, parent, &cursor, &next)) {
            parent++, cursor = 0;
            continue;
        }
        size_t own = done ? 0 : next.length - parent->length;
        if (count && (done || count == most || rows + own > PIPPIN_DECODER_CHUNK)) {
            PIPPIN_TRY(run_pass(self, depth + 1, children, count, err));
            PIPPIN_TRY(descend(self, depth + 1, children, count, err));
            count = rows = 0;
        }
        if (done) break;
        next.parent = parent;
        children[count++] = next;
        rows += own;
    }
    return PIPPIN_OK;
}

static pippin_status score_tree(reader *self, int which, pippin_question *const *questions, size_t count,
                                pippin_error *err) {
    self->root = &self->lanes[ALL][self->decoder->layout.paged ? which : ASKED];
    if (!self->root->sequence) PIPPIN_TRY(pippin_sequence_create(self->decoder, &self->root->sequence, err));
    pippin_sequence *first = self->root->sequence;
    const pippin_decide_options *options = &self->setup->options;
    PIPPIN_TRY(pippin_model_share(self->setup->model, first, options->cache, options->client, err));
    node root = shared_node(questions, count);
    pippin_page *draft = NULL;
    pippin_sequence_start_prompt(first, root.listing->tokens, root.length + 1);
    pippin_sequence_adopt(first, root.listing->tokens, root.length + 1, &draft);
    pippin_page_pin(&draft, NULL);
    PIPPIN_TRY(run_pass(self, ALL, &root, 1, err));
    pippin_kv *kv = pippin_sequence_kv(first);
    if (kv->sharing.cache && kv->length)
        pippin_cache_publish(kv, &(pippin_publication){.length = kv->length, .ends = {kv->length}});
    PIPPIN_TRY(descend(self, ALL, &root, 1, err));
    for (size_t i = 0; i < count; i++) pippin_listings_settle(questions[i]);
    return PIPPIN_OK;
}

/* The rows of a table ask the same questions, so each kind of blank is scored once. */
static pippin_status score_blanks(reader *self, pippin_question *const *questions, size_t count, pippin_error *err) {
    pippin_question **kinds = (pippin_question **)calloc(count, sizeof *kinds);
    pippin_map by_tokens = {0};
    size_t found = 0;
    bool fits = kinds;
    for (size_t i = 0; fits && i < count; i++) {
        pippin_listings *own = questions[i]->prompt;
        if (!own->blank) continue;
        const pippin_listing *listing = listings_of(own->blank)->items;
        size_t size = listing->count * sizeof *listing->tokens;
        pippin_question *known = pippin_map_get(&by_tokens, listing->tokens, size);
        if (known && pippin_names_equal(known, own->blank))
            own->blank = known;
        else
            fits = pippin_map_put(&by_tokens, listing->tokens, size, kinds[found++] = own->blank);
    }
    pippin_status status = !fits   ? pippin_fail_nomem(err)
                           : found ? score_tree(self, BLANK, kinds, found, err)
                                   : PIPPIN_OK;
    pippin_map_free(&by_tokens);
    free((void *)kinds);
    return status;
}

static pippin_status score(void *state, pippin_question *const *questions, size_t count, pippin_error *err) {
    reader *self = state;
    pippin_status status = score_blanks(self, questions, count, err);
    if (status == PIPPIN_OK) status = score_tree(self, ASKED, questions, count, err);
    for (level depth = self->setup->options.cache ? ALL : REQUEST; depth < LEVELS; depth++)
        for (size_t i = 0; i < LANES && self->lanes[depth][i].sequence; i++)
            pippin_sequence_rewind(self->lanes[depth][i].sequence, 0);
    return status;
}

const pippin_decide_backend pippin_chat_backend = {
    .open = open_reader, .close = close_reader, .encode = encode, .score = score, .style = PIPPIN_PAYLOAD_SPACED};
