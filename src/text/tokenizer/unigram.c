/* Unigram: of all ways to cut a piece into tokens, the one whose scores have the greatest sum (Viterbi). */
#include <math.h>

#include "base/bytes.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

enum { UNKNOWN_PENALTY = 10, EXACT_POWERS_OF_TEN = 22 };

typedef struct {
    const pippin_vocabulary *vocabulary;
    const double *scores;
    double unknown_score;
    int32_t unknown_id;    /* Or -1. */
    int32_t byte_ids[256]; /* With byte fallback, the tokens <0xNN>; else, or for a missing one, -1. */
} unigram;

/* The reference rounds a number's digits to a double and then divides by a power of ten, which misses a quarter of T5's
 * scores by one bit. Equal sums are common, so that bit decides. The digits are the fewest that give `score`. */
static double as_the_reference_reads(double score) {
    int exponent;
    uint64_t mantissa = (uint64_t)ldexp(frexp(fabs(score), &exponent), 53);
    int shift = 53 - exponent;
    if (shift < 1 || shift > 100) return score;
    __uint128_t power = 1, one = (__uint128_t)1 << shift;
    for (int places = 0; places <= EXACT_POWERS_OF_TEN; places++, power *= 10) {
        __uint128_t scaled = mantissa * power, digits = scaled >> shift, rest = scaled & (one - 1);
        if (2 * rest > one || (2 * rest == one && digits & 1)) digits++, rest = one - rest;
        if (2 * rest <= power) return copysign((double)digits / (double)power, score);
    }
    return score;
}

static pippin_status read_unigram(pippin_arena *arena, const pippin_vocabulary *vocabulary, const pippin_json *json,
                                  const void **state, pippin_error *err) {
    const pippin_json *vocab = pippin_json_get(json, "vocab"), *unknown = pippin_json_get(json, "unk_id");
    unigram *model = pippin_arena_new(arena, unigram, 1);
    double *scores = pippin_arena_new(arena, double, vocab->count), lowest = INFINITY;
    if (!model || !scores) return pippin_fail_nomem(err);
    for (size_t id = 0; id < vocab->count; id++) {
        if (!pippin_json_number(&vocab->items[id].items[1], &scores[id]) || !isfinite(scores[id]))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "token %zu has no valid score", id);
        scores[id] = as_the_reference_reads(scores[id]);
        lowest = fmin(lowest, scores[id]);
    }
    int64_t id = -1;
    if (pippin_json_is_set(unknown) && (!pippin_json_int(unknown, &id) || id < 0 || (size_t)id >= vocab->count))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the unk_id is not in the vocabulary");
    *model = (unigram){.vocabulary = vocabulary,
                       .scores = scores,
                       .unknown_score = lowest - UNKNOWN_PENALTY,
                       .unknown_id = (int32_t)id};
    bool fallback = pippin_step_flag(json, "byte_fallback", false);
    for (int byte = 0; byte < 256; byte++)
        model->byte_ids[byte] = fallback ? pippin_vocabulary_find_byte(vocabulary, byte) : -1;
    *state = model;
    return PIPPIN_OK;
}

/* The best path to a place. */
typedef struct {
    double score;
    int32_t id;    /* Of its last token. */
    uint32_t size; /* Of that token. 0: no path yet. */
} node;

/* Every path goes through a place that no token spans, so the ids up to there are settled. Only the text since the last
 * such place has nodes, in the output's scratch. */
typedef struct {
    const unigram *model;
    const char *piece;
    pippin_piece_output *out;
    size_t settled;
    size_t unknown_size; /* Of the unknown text just before `settled`, which is one token with any that follows. */
} lattice;

static node *nodes_of(const lattice *l) { return (node *)(void *)l->out->scratch.data; }
static size_t node_count(const lattice *l) { return l->out->scratch.size / sizeof(node); }

static bool offer(lattice *l, size_t at, size_t size, int32_t id, double score) {
    size_t from = at - l->settled, count = node_count(l);
    if (from + size >= count) {
        size_t bytes = (from + size + 1 - count) * sizeof(node);
        void *fresh = pippin_buffer_extend(&l->out->scratch, bytes);
        if (!fresh) return false;
        memset(fresh, 0, bytes);
    }
    node *target = &nodes_of(l)[from + size];
    score += nodes_of(l)[from].score;
    if (!target->size || score > target->score) *target = (node){.score = score, .id = id, .size = (uint32_t)size};
    return true;
}

static void add_unknown(lattice *l, size_t end) {
    const unigram *model = l->model;
    size_t size = l->unknown_size, spelled = 0;
    if (!size) return;
    l->unknown_size = 0;
    const char *text = l->piece + end - size;
    int32_t id = pippin_vocabulary_find(model->vocabulary, text, size, false);
    if (id >= 0 && pippin_output_bars(l->out, model->vocabulary, id)) id = -1;
    while (id < 0 && spelled < size && model->byte_ids[(uint8_t)text[spelled]] >= 0) spelled++;
    if (spelled < size) {
        pippin_output_add(l->out, id < 0 ? model->unknown_id : id);
        return;
    }
    for (size_t i = 0; i < size && pippin_output_check(l->out, 0, NULL) == PIPPIN_OK; i++)
        pippin_output_add(l->out, model->byte_ids[(uint8_t)text[i]]);
}

/* Adds the ids of the best path to the last node, which becomes the first. */
static void settle(lattice *l) {
    node *nodes = nodes_of(l);
    size_t last = node_count(l) - 1;
    node step = nodes[last], end = step;
    for (size_t at = last; at;) { /* Turns the path round, so that a node has the token that starts there. */
        at -= step.size;
        node earlier = nodes[at];
        nodes[at] = step;
        step = earlier;
    }
    for (size_t at = 0; at < last; at += nodes[at].size) {
        if (nodes[at].id == l->model->unknown_id) {
            l->unknown_size += nodes[at].size;
        } else {
            add_unknown(l, l->settled + at);
            pippin_output_add(l->out, nodes[at].id);
        }
    }
    l->settled += last;
    nodes[0] = end;
    pippin_buffer_truncate(&l->out->scratch, sizeof(node));
}

static pippin_status encode_piece(const void *state, const char *piece, size_t size, pippin_piece_output *out,
                                  pippin_error *err) {
    const unigram *model = state;
    const pippin_vocabulary *vocabulary = model->vocabulary;
    lattice l = {.model = model, .piece = piece, .out = out};
    pippin_buffer_truncate(&out->scratch, 0);
    size_t known = 0; /* The unsettled bytes that cannot be unknown. */
    for (size_t at = 0; at < size;) {
        size_t length = pippin_character_size(piece[at]);
        bool has_token = false;
        pippin_token_search search = pippin_token_search_start(vocabulary, PIPPIN_NO_STEM, piece + at, size - at);
        for (int32_t id; (id = pippin_token_search_next(&search)) >= 0;) {
            if (pippin_output_bars(out, vocabulary, id)) continue;
            if (!offer(&l, at, search.size, id, model->scores[id])) return pippin_fail_nomem(err);
            has_token |= search.size == length;
        }
        if (has_token) {
            known += length;
        } else {
            if (!offer(&l, at, length, model->unknown_id, model->unknown_score)) return pippin_fail_nomem(err);
            if (nodes_of(&l)[at + length - l.settled].id < 0)
                return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                                   "the tokenizer has neither a token for '%.*s' nor an unk_id", (int)length,
                                   piece + at);
        }
        at += length;
        if (at - l.settled + 1 == node_count(&l)) settle(&l), known = 0;
        if (out->room) PIPPIN_TRY(pippin_output_check(out, known ? known / vocabulary->longest : 0, err));
    }
    add_unknown(&l, size);
    return pippin_output_check(out, 0, err);
}

const pippin_tokenizer_model pippin_unigram_model = {"Unigram", read_unigram, encode_piece};
