/* Byte-pair encoding: a piece starts as a token for each byte, or for each character, and neighbours merge. */
#include <stdatomic.h>

#include "base/bytes.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

enum { TABLED_CHARACTERS = 1 << 16, JOINT_BITS = 20 };

typedef struct {
    const pippin_vocabulary *vocabulary;
    pippin_merges merges;
    int32_t byte_ids[256]; /* A byte's own token, or with byte fallback <0xNN>; or -1. */
    int32_t unknown_id;    /* Takes the place of what has no token; with -1 that is dropped, as the reference does. */
    bool fuse_unknown, ignore_merges;
    uint16_t *longest; /* By two bytes: the size of the longest token that starts with them, or 0. */
    /* By id: its bytes have been seen to merge into this one token. A memo that any thread may fill. */
    atomic_bool *merges_whole;
    /* The rest is for a vocabulary of characters. */
    int32_t *character_ids;
    uint8_t *joints; /* A bit, by a hash of two characters: some merge may join tokens where these meet. */
    bool gaps_cut;   /* A character without a token leaves tokens that never merge. */
} bpe;

static size_t joint_of(uint32_t left, uint32_t right) {
    return ((uint64_t)left << 32 | right) * 0x9e3779b97f4a7c15u >> (64 - JOINT_BITS);
}

static const char *spelling_of(const bpe *model, int32_t id, size_t *size) {
    *size = model->vocabulary->tokens[id].size;
    return model->vocabulary->bytes.data + model->vocabulary->tokens[id].offset;
}

static pippin_status read_missing(bpe *model, const pippin_json *json, pippin_error *err) {
    const pippin_vocabulary *vocabulary = model->vocabulary;
    bool fallback = pippin_step_flag(json, "byte_fallback", false), complete = true;
    for (int byte = 0; byte < 256; byte++) {
        model->byte_ids[byte] = vocabulary->byte_level
                                    ? pippin_vocabulary_find(vocabulary, &(char){(char)byte}, 1, false)
                                : fallback ? pippin_vocabulary_find_byte(vocabulary, byte)
                                           : -1;
        complete &= model->byte_ids[byte] >= 0;
    }
    model->gaps_cut = complete;
    if (complete) return PIPPIN_OK;
    if (fallback && vocabulary->byte_level)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "byte_fallback is not supported with ByteLevel");
    const char *unknown = pippin_json_string(pippin_json_get(json, "unk_token"));
    if (!unknown) return PIPPIN_OK;
    int64_t id;
    if (!pippin_json_int(pippin_json_get(pippin_json_get(json, "vocab"), unknown), &id))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the unk_token is not in the vocabulary");
    model->unknown_id = (int32_t)id;
    model->fuse_unknown = pippin_step_flag(json, "fuse_unk", false);
    model->gaps_cut = true;
    return PIPPIN_OK;
}

static void measure_tokens(bpe *model) {
    for (int32_t id = 0; id < model->vocabulary->size; id++) {
        size_t size;
        const uint8_t *bytes = (const uint8_t *)spelling_of(model, id, &size);
        if (size < 2) continue;
        uint16_t *longest = &model->longest[bytes[0] << 8 | bytes[1]];
        if (size > *longest) *longest = (uint16_t)size;
    }
}

static bool fills_gap(const bpe *model, int32_t id) {
    size_t size;
    const char *text = spelling_of(model, id, &size);
    return id == model->unknown_id || (size == 6 && !memcmp(text, "<0x", 3));
}

static pippin_status index_characters(bpe *model, pippin_arena *arena, pippin_error *err) {
    model->character_ids = pippin_arena_new(arena, int32_t, TABLED_CHARACTERS);
    model->joints = pippin_arena_new(arena, uint8_t, (1 << JOINT_BITS) / 8);
    if (!model->character_ids || !model->joints) return pippin_fail_nomem(err);
    for (uint32_t code = 0; code < TABLED_CHARACTERS; code++) {
        char text[4];
        model->character_ids[code] =
            pippin_vocabulary_find(model->vocabulary, text, pippin_utf8_encode(code, text), false);
    }
    for (size_t slot = 0; slot < model->merges.capacity; slot++) {
        int32_t left, right;
        if (!pippin_merges_at(&model->merges, slot, &left, &right)) continue;
        model->gaps_cut &= !fills_gap(model, left) && !fills_gap(model, right);
        size_t at, right_size;
        const char *before = spelling_of(model, left, &at), *after = spelling_of(model, right, &right_size);
        if (!at || !right_size) continue;
        while ((before[--at] & 0xc0) == 0x80) continue;
        uint32_t last, first;
        pippin_next_character(before + at, &last);
        pippin_next_character(after, &first);
        size_t joint = joint_of(last, first);
        model->joints[joint / 8] |= 1 << joint % 8;
    }
    return PIPPIN_OK;
}

static pippin_status read_bpe(pippin_arena *arena, const pippin_vocabulary *vocabulary, const pippin_json *json,
                              const void **state, pippin_error *err) {
    double dropout;
    if (pippin_json_number(pippin_json_get(json, "dropout"), &dropout) && dropout != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "dropout is not supported");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < PIPPIN_COUNT(affixes); i++) {
        const char *affix = pippin_json_string(pippin_json_get(json, affixes[i]));
        if (affix && *affix) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s is not supported", affixes[i]);
    }
    bpe *model = pippin_arena_new(arena, bpe, 1);
    if (!model) return pippin_fail_nomem(err);
    *model = (bpe){.vocabulary = vocabulary,
                   .unknown_id = -1,
                   .ignore_merges = pippin_step_flag(json, "ignore_merges", false),
                   .longest = pippin_arena_new(arena, uint16_t, 1 << 16),
                   .merges_whole = pippin_arena_new(arena, atomic_bool, (size_t)vocabulary->size)};
    if (!model->longest || !model->merges_whole) return pippin_fail_nomem(err);
    *state = model;
    PIPPIN_TRY(read_missing(model, json, err));
    measure_tokens(model);
    PIPPIN_TRY(pippin_merges_read(&model->merges, arena, vocabulary, pippin_json_get(json, "merges"), err));
    model->gaps_cut &= !vocabulary->byte_level;
    return vocabulary->byte_level ? PIPPIN_OK : index_characters(model, arena, err);
}

/* The token of the character at `text`, or -1. */
static int32_t character_id(const bpe *model, const char *text, size_t *length, uint32_t *code) {
    *length = pippin_next_character(text, code);
    if (*code < TABLED_CHARACTERS) return model->character_ids[*code];
    return pippin_vocabulary_find(model->vocabulary, text, *length, false);
}

/* The same for the unit that a piece starts from, which may be a byte. */
static int32_t unit_id(const bpe *model, const char *text, size_t *length) {
    *length = 1;
    return model->vocabulary->byte_level ? model->byte_ids[(uint8_t)*text]
                                         : character_id(model, text, length, &(uint32_t){0});
}

static bool falls_back(const bpe *model, const char *character, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (model->byte_ids[(uint8_t)character[i]] < 0) return false;
    return true;
}

/* No encoding has fewer ids: the fewest jumps that cross the units with tokens, if each may be as long as any token
 * with the same first two bytes, or what the other units leave. Unlike merging, this takes no memory. */
static size_t fewest_ids(const bpe *model, const char *text, size_t size) {
    size_t jumps = 0, place = 0, covered = 0, reach = 0, gaps = 0;
    int previous = -1;
    for (size_t at = 0, length; at < size; at += length) {
        if (unit_id(model, text + at, &length) < 0) {
            gaps += falls_back(model, text + at, length) || (model->unknown_id >= 0 && !model->fuse_unknown);
            continue;
        }
        for (size_t i = at; i < at + length; previous = (uint8_t)text[i++]) {
            if (previous < 0) continue;
            reach = pippin_max(reach, place + pippin_max(model->longest[previous << 8 | (uint8_t)text[i]], 1));
            if (place++ == covered) jumps++, covered = reach;
        }
    }
    return pippin_max(jumps, model->gaps_cut ? gaps : gaps / pippin_max(model->vocabulary->longest, 1));
}

/* Adds the tokens that merging starts from. As in the reference, an unknown one waits behind bytes of fallback. */
static void add_units(const bpe *model, const char *text, size_t size, pippin_piece_output *out) {
    bool unknown = false;
    for (size_t at = 0, length; at < size; at += length) {
        int32_t id = unit_id(model, text + at, &length);
        if (id < 0 && falls_back(model, text + at, length)) {
            for (size_t i = at; i < at + length; i++) pippin_output_add(out, model->byte_ids[(uint8_t)text[i]]);
            continue;
        }
        if (unknown && (id >= 0 || !model->fuse_unknown)) pippin_output_add(out, model->unknown_id);
        if (id >= 0) pippin_output_add(out, id);
        unknown = id < 0 && model->unknown_id >= 0;
    }
    if (unknown) pippin_output_add(out, model->unknown_id);
}

static bool is_barred(const bpe *model, int32_t id, const pippin_piece_output *out) {
    return id != model->unknown_id && pippin_output_bars(out, model->vocabulary, id);
}

/* Puts its units in the place of each barred token from byte `start` of the ids on. */
static void unmerge_barred(const bpe *model, size_t start, pippin_piece_output *out) {
    while (start < out->ids->size && !is_barred(model, *(const int32_t *)(const void *)(out->ids->data + start), out))
        start += sizeof(int32_t);
    if (start == out->ids->size) return;
    pippin_buffer_truncate(&out->scratch, 0);
    pippin_buffer_add(&out->scratch, out->ids->data + start, out->ids->size - start);
    pippin_buffer_truncate(out->ids, start);
    out->ids->failed |= out->scratch.failed;
    const int32_t *merged = (const int32_t *)(const void *)out->scratch.data;
    for (size_t i = 0, size; i < out->scratch.size / sizeof *merged; i++) {
        const char *text = spelling_of(model, merged[i], &size);
        if (is_barred(model, merged[i], out))
            add_units(model, text, size, out);
        else
            pippin_output_add(out, merged[i]);
    }
}

/* Encodes text across whose ends nothing merges. */
static pippin_status encode_run(const bpe *model, const char *text, size_t size, pippin_piece_output *out,
                                pippin_error *err) {
    /* Merging takes 40 bytes for each unit, so a long run is measured first. */
    PIPPIN_TRY(pippin_output_check(out, out->room && size > out->room ? fewest_ids(model, text, size) : 0, err));
    int32_t whole = pippin_vocabulary_find(model->vocabulary, text, size, false);
    size_t start = out->ids->size;
    if (whole >= 0 && atomic_load_explicit(&model->merges_whole[whole], memory_order_relaxed)) {
        pippin_output_add(out, whole);
    } else {
        add_units(model, text, size, out);
        pippin_merges_apply(&model->merges, out->ids, start, &out->scratch);
        if (whole >= 0 && out->ids->size == start + sizeof whole &&
            !memcmp(out->ids->data + start, &whole, sizeof whole))
            atomic_store_explicit(&model->merges_whole[whole], true, memory_order_relaxed);
    }
    if (out->bars_special || out->bars_marks) unmerge_barred(model, start, out);
    return PIPPIN_OK;
}

/* A SentencePiece model's piece is the whole text. It is cut wherever no merge can cross, which changes no id. */
static pippin_status encode_characters(const bpe *model, const char *piece, size_t size, pippin_piece_output *out,
                                       pippin_error *err) {
    size_t begin = 0;
    uint32_t last = 0, code;
    bool after_gap = false, after_unknown = false;
    for (size_t at = 0, length; at < size; at += length, last = code) {
        bool gap = character_id(model, piece + at, &length, &code) < 0;
        size_t joint = joint_of(last, code);
        bool cuts = gap || after_gap ? model->gaps_cut && !(gap && after_unknown)
                                     : !(model->joints[joint / 8] >> joint % 8 & 1);
        if (cuts && at) {
            PIPPIN_TRY(encode_run(model, piece + begin, at - begin, out, err));
            begin = at;
        }
        after_unknown = gap && (after_unknown || !falls_back(model, piece + at, length));
        after_gap = gap;
    }
    return encode_run(model, piece + begin, size - begin, out, err);
}

static pippin_status encode_piece(const void *state, const char *piece, size_t size, pippin_piece_output *out,
                                  pippin_error *err) {
    const bpe *model = state;
    int32_t whole = model->ignore_merges ? pippin_vocabulary_find(model->vocabulary, piece, size, false) : -1;
    if (whole < 0)
        return (model->vocabulary->byte_level ? encode_run : encode_characters)(model, piece, size, out, err);
    if (is_barred(model, whole, out))
        add_units(model, piece, size, out);
    else
        pippin_output_add(out, whole);
    return PIPPIN_OK;
}

const pippin_tokenizer_model pippin_bpe_model = {"BPE", read_bpe, encode_piece};
