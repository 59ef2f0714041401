#include "model/drafting.h"

#include "backends/backends.h"
#include "drafters/dflash.h"
#include "drafters/draft_model.h"
#include "drafters/mtp.h"
#include "model/locate.h"
#include "pippin/drafter.h"

static bool drafts_by(const pippin_model *model, const char *word) {
    return !strcmp(model->options.draft ? model->options.draft : "none", word);
}

bool pippin_draft_is_path(const char *draft) {
    static const char *const words[] = {"auto", "none", "lookup", "mtp"};
    for (size_t i = 0; i < PIPPIN_COUNT(words); i++)
        if (!strcmp(draft, words[i])) return false;
    return true;
}

bool pippin_model_names_drafter(const pippin_model *model) {
    return !drafts_by(model, "none") && (!drafts_by(model, "auto") || model->options.draft_block);
}

/* Without its passes a model is a reference, which shows what its plain ops do with the real tokens alone. */
static bool drafts_if_it_can(const pippin_model *model) {
    return drafts_by(model, "auto") && (model->passes == PIPPIN_PASSES_ALL || model->options.draft_block);
}

pippin_mtp_use pippin_model_mtp_use(const pippin_model *model) {
    return drafts_by(model, "mtp")   ? PIPPIN_MTP_NEEDED
           : drafts_if_it_can(model) ? PIPPIN_MTP_IF_ANY
                                     : PIPPIN_MTP_SKIPPED;
}

static pippin_draft_target as_target(pippin_model *model) {
    static const pippin_compression compressions[] = {
        [PIPPIN_DRAFT_AUTO] = {.wide = PIPPIN_QUANTIZE_INT4, .narrow = PIPPIN_QUANTIZE_INT8},
        [PIPPIN_DRAFT_INT4] = {.wide = PIPPIN_QUANTIZE_INT4, .narrow = PIPPIN_QUANTIZE_INT4},
        [PIPPIN_DRAFT_INT8] = {.wide = PIPPIN_QUANTIZE_INT8, .narrow = PIPPIN_QUANTIZE_INT8},
        [PIPPIN_DRAFT_AS_STORED] = {0}};
    return (pippin_draft_target){.path = model->info.path,
                                 .options = &model->options,
                                 .random_weights = model->random_weights,
                                 .compression = compressions[model->options.draft_quantize],
                                 .arena = &model->arena,
                                 .graph = model->graph,
                                 .function = model->generator,
                                 .decoder = &model->decoder,
                                 .passes = model->passes,
                                 .engine = model->draft_engine ? model->draft_engine : model->engine};
}

static pippin_status check_options(const pippin_model *model, pippin_error *err) {
    const pippin_model_options *options = &model->options;
    if (options->draft_block > PIPPIN_MAX_DRAFT_BLOCK)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a draft block of %zu was asked for; the limit is %d",
                           options->draft_block, PIPPIN_MAX_DRAFT_BLOCK);
    if (options->draft_block && drafts_by(model, "none"))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a draft block needs a drafter");
    if ((unsigned)options->draft_quantize > PIPPIN_DRAFT_AS_STORED)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown kind of compression for a drafter, %d",
                           (int)options->draft_quantize);
    return PIPPIN_OK;
}

static pippin_status open_lookup(pippin_model *model, pippin_error *err) {
    if (!(model->drafter = pippin_arena_new(&model->arena, pippin_drafter, 1))) return pippin_fail_nomem(err);
    *model->drafter = pippin_drafter_of(&pippin_no_network, &model->options, PIPPIN_MAX_DRAFT_BLOCK);
    return PIPPIN_OK;
}

static pippin_status open_draft_model(pippin_model *model, pippin_compression compression, pippin_error *err) {
    const char *path = model->options.draft;
    pippin_location location = {0};
    if (!model->random_weights) PIPPIN_TRY(pippin_locate_model(&model->arena, path, &location, err));
    /* It only has to be fast, whatever the target's arithmetic. A package's context is its own. */
    pippin_model_options options = {.size = sizeof options,
                                    .threads = model->options.threads,
                                    .device = model->options.device,
                                    .quantize = model->random_weights ? compression.narrow : PIPPIN_QUANTIZE_NONE,
                                    .context = location.is_package ? 0 : model->decoder.context};
    PIPPIN_TRY(pippin_model_create(path, &options, model->random_weights, &model->draft_model, err));
    pippin_engine_compress(model->draft_model->engine, compression);
    if (!model->draft_model->decoder.context)
        return pippin_model_decoder(model->draft_model, &(const pippin_decoder *){NULL}, err); /* Says why. */

    pippin_draft_model *drafter = pippin_arena_new(&model->arena, pippin_draft_model, 1);
    if (!drafter) return pippin_fail_nomem(err);
    const pippin_decoder *decoder = &model->draft_model->decoder;
    *drafter = (pippin_draft_model){
        .drafter = pippin_drafter_of(&pippin_draft_model_kind, &model->options, PIPPIN_STEPWISE_BLOCK),
        .decoder = decoder,
        .kernels = &pippin_engine_compute(model->draft_model->engine)->kernels.vector,
        .shared_ids = pippin_min(decoder->vocab_size, model->decoder.vocab_size)};
    model->drafter = &drafter->drafter;
    return PIPPIN_OK;
}

pippin_status pippin_model_open_drafter(pippin_model *model, pippin_error *err) {
    PIPPIN_TRY(check_options(model, err));
    model->drafter_is_optional = !pippin_model_names_drafter(model);
    if (model->drafter_is_optional && !(model->decoder.context && drafts_if_it_can(model))) return PIPPIN_OK;
    pippin_draft_target target = as_target(model);
    if (pippin_draft_is_path(model->options.draft)) {
        bool dflash = pippin_holds_bundle(model->options.draft);
        if (!dflash) PIPPIN_TRY(pippin_find_dflash(model->options.draft, &dflash, err));
        return dflash ? pippin_dflash_open(&target, &model->drafter, err)
                      : open_draft_model(model, target.compression, err);
    }
    if (!drafts_by(model, "lookup") && pippin_has_mtp(&target))
        return pippin_model_blame(model, pippin_mtp_open(&target, &model->drafter, err), err);
    if (!drafts_by(model, "mtp")) return open_lookup(model, err);
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: has no MTP head; `convert --mtp` keeps that of a checkpoint",
                       model->info.path);
}

static void spell_token(pippin_buffer *out, const char *bytes, size_t size) {
    enum { MAX_SHOWN = 64 };
    pippin_buffer_add_text(out, bytes ? "\"" : "missing");
    for (size_t i = 0; bytes && i < pippin_min(size, MAX_SHOWN); i++) /* A token may be a part of a character. */
        pippin_buffer_format(out, bytes[i] >= ' ' && bytes[i] <= '~' ? "%c" : "\\x%02x", (unsigned char)bytes[i]);
    if (bytes) pippin_buffer_add_byte(out, '"');
}

static pippin_status compare_tokens(const pippin_tokenizer *own, const pippin_tokenizer *target, const char *path,
                                    pippin_error *err) {
    size_t count = pippin_max((size_t)pippin_tokenizer_vocab_size(own), (size_t)pippin_tokenizer_vocab_size(target));
    for (int32_t id = 0; (size_t)id < count; id++) {
        size_t size, expected_size;
        const char *bytes = pippin_tokenizer_token_bytes(own, id, &size);
        const char *expected = pippin_tokenizer_token_bytes(target, id, &expected_size);
        if (size == expected_size && (!size || !memcmp(bytes, expected, size))) continue;
        pippin_buffer text = {0};
        spell_token(&text, bytes, size);
        pippin_buffer_add_text(&text, " here, but ");
        spell_token(&text, expected, expected_size);
        pippin_error_set(err, "its drafter %s has another vocabulary: token %d is %s in the model", path, id,
                         pippin_buffer_text(&text));
        pippin_buffer_free(&text);
        return PIPPIN_ERR_ARGUMENT;
    }
    return PIPPIN_OK;
}

/* Where either lacks a tokenizer, only their tables' sizes can be compared. */
static pippin_status check_vocabulary(pippin_model *model, pippin_error *err) {
    const pippin_model *small = model->draft_model;
    if (!model->info.tokenizer_folder || !small->info.tokenizer_folder) {
        if (small->decoder.vocab_size == model->decoder.vocab_size) return PIPPIN_OK;
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "its drafter %s has another vocabulary: %zu tokens, not %zu",
                           small->info.path, small->decoder.vocab_size, model->decoder.vocab_size);
    }
    const pippin_chat *chat;
    pippin_tokenizer *own;
    PIPPIN_TRY(pippin_model_chat(model, &chat, err));
    PIPPIN_TRY(pippin_tokenizer_open(small->info.tokenizer_folder, &own, err));
    pippin_status status = compare_tokens(own, pippin_chat_tokenizer(chat), small->info.path, err);
    pippin_tokenizer_close(own);
    return status;
}

/* Whether a hybrid package can take tokens back is known only once its delta rule has been fused. */
pippin_status pippin_model_check_drafter(pippin_model *model, pippin_error *err) {
    if (model->decoder.max_tentative >= 2) return model->draft_model ? check_vocabulary(model, err) : PIPPIN_OK;
    if (model->drafter_is_optional) model->drafter = NULL; /* Those hold nothing until they are prepared. */
    if (!model->drafter) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "cannot take back the tokens of a pass, which drafting needs");
}

pippin_status pippin_model_prepare_drafter(pippin_model *model, pippin_error *err) {
    if (model->draft_model) return pippin_model_prepare(model->draft_model, err);
    pippin_drafter *drafter = model->drafter;
    if (!drafter || !drafter->kind->prepare) return PIPPIN_OK;
    if (!pippin_device_is_cpu(model->options.device)) {
        PIPPIN_TRY(pippin_engine_open(model->options.threads, PIPPIN_MATH_FAST, &model->draft_engine, err));
        pippin_engine_detach(model->draft_engine, true);
    }
    pippin_draft_target target = as_target(model);
    return drafter->kind->prepare(drafter, &target, err);
}
