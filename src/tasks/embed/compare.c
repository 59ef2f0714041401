/* How far one encoder's embeddings are from another's. */
#include <math.h>

#include "model/divergence.h"
#include "tasks/embed/embedder.h"

enum { OWN, REFERENCE, SIDES };
enum { SAMPLE_SENTENCES = 16 };

typedef struct {
    pippin_arena arena;
    pippin_embedder *embedders[SIDES];
    float *embeddings[SIDES], *logits[SIDES];
    pippin_embed_agreement *out;
} comparison;

static pippin_status compare_text(comparison *c, pippin_embed_text text, pippin_error *err) {
    for (int side = 0; side < SIDES; side++) {
        pippin_embed_options options = {.size = sizeof options, .truncate = true, .logits = c->logits[side]};
        PIPPIN_TRY(pippin_embed(c->embedders[side], &text, 1, &options, c->embeddings[side], err));
    }
    const pippin_embedder_info *info = &c->embedders[OWN]->info;
    double product = 0, squares[SIDES] = {0};
    for (size_t i = 0; i < info->dimensions; i++) {
        product += (double)c->embeddings[OWN][i] * c->embeddings[REFERENCE][i];
        for (int side = 0; side < SIDES; side++)
            squares[side] += (double)c->embeddings[side][i] * c->embeddings[side][i];
    }
    pippin_embed_agreement *out = c->out;
    bool both = squares[OWN] > 0 && squares[REFERENCE] > 0, neither = squares[OWN] + squares[REFERENCE] == 0;
    out->texts++;
    out->min_cosine = fmin(out->min_cosine, both ? product / sqrt(squares[OWN] * squares[REFERENCE]) : neither);
    if (both) out->max_length_error = fmax(out->max_length_error, fabs(sqrt(squares[OWN] / squares[REFERENCE]) - 1));
    for (size_t i = 0; info->head_outputs == c->embedders[REFERENCE]->info.head_outputs && i < info->head_outputs; i++)
        out->max_logit_difference = fmax(out->max_logit_difference, fabsf(c->logits[OWN][i] - c->logits[REFERENCE][i]));
    return PIPPIN_OK;
}

/* The first `most` pieces between the bytes `end`, but for empty ones. */
static pippin_status compare_pieces(comparison *c, pippin_embed_text all, char end, size_t most, pippin_error *err) {
    for (size_t at = 0; at < all.size && c->out->texts < most;) {
        const char *found = memchr(all.text + at, end, all.size - at);
        pippin_embed_text piece = {.text = all.text + at,
                                   .size = found ? (size_t)(found - all.text) - at : all.size - at};
        if (piece.size) PIPPIN_TRY(compare_text(c, piece, err));
        at += piece.size + 1;
    }
    return PIPPIN_OK;
}

static pippin_status compare(comparison *c, pippin_model *const *models, pippin_embed_text lines, pippin_error *err) {
    for (int side = 0; side < SIDES; side++) {
        PIPPIN_TRY(pippin_embedder_create(models[side], &c->embedders[side], err));
        c->embeddings[side] = pippin_arena_new(&c->arena, float, c->embedders[side]->info.dimensions);
        c->logits[side] = pippin_arena_new(&c->arena, float, c->embedders[side]->info.head_outputs);
        if (!c->embeddings[side] || !c->logits[side]) return pippin_fail_nomem(err);
    }
    pippin_embedder *own = c->embedders[OWN], *reference = c->embedders[REFERENCE];
    if (own->info.dimensions != reference->info.dimensions)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: has %zu dimensions, and %s has %zu", models[OWN]->info.path,
                           own->info.dimensions, models[REFERENCE]->info.path, reference->info.dimensions);
    own->reader.max_tokens = reference->reader.max_tokens =
        pippin_min(own->info.max_tokens, reference->info.max_tokens);
    if (lines.text) return compare_pieces(c, lines, '\n', SIZE_MAX, err);
    pippin_embed_text sample = {.text = pippin_sample_text, .size = strlen(pippin_sample_text)};
    PIPPIN_TRY(compare_pieces(c, sample, '.', SAMPLE_SENTENCES, err));
    return compare_text(c, sample, err);
}

pippin_status pippin_embed_compare(pippin_model *model, pippin_model *reference, const char *lines, size_t size,
                                   pippin_embed_agreement *out, pippin_error *err) {
    *out = (pippin_embed_agreement){.min_cosine = 1};
    comparison c = {.out = out};
    pippin_status status = compare(&c, (pippin_model *[]){model, reference}, (pippin_embed_text){lines, size}, err);
    for (int side = 0; side < SIDES; side++) pippin_embedder_destroy(c.embedders[side]);
    pippin_arena_free(&c.arena);
    return status;
}
