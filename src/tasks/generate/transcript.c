#include "tasks/generate/transcript.h"

#include "base/bytes.h"
#include "base/utf8.h"

enum {
    PROMPT_TAIL = 32,     /* Tokens that are searched for an opening tag. */
    BYTES_PER_TOKEN = 16, /* Several times the usual, so that the text seldom has to move. */
    STAGE_BYTES = 1024
};

pippin_status pippin_transcript_start(pippin_transcript *transcript, const pippin_tokenizer *tokenizer,
                                      const pippin_generate_options *options, const int32_t *prompt, size_t count,
                                      pippin_error *err) {
    /* After a special token, such as the one that opens a turn, a text starts. Otherwise the prompt's goes on. */
    bool continues = count && !pippin_tokenizer_is_special(tokenizer, prompt[count - 1]);
    transcript->detokenizer =
        (pippin_detokenizer){.tokenizer = tokenizer, .skip_special = true, .inside_text = continues};
    PIPPIN_TRY(pippin_stop_filter_init(&transcript->stops, options->stop, options->stop_count, err));
    size_t room = options->max_tokens * BYTES_PER_TOKEN;
    if (!pippin_buffer_reserve(&transcript->decoded, STAGE_BYTES) ||
        !pippin_buffer_reserve(&transcript->detokenizer.fallback, STAGE_BYTES) ||
        !pippin_buffer_reserve(&transcript->filtered, STAGE_BYTES) ||
        !pippin_buffer_reserve(&transcript->content, room))
        return pippin_fail_nomem(err);
    transcript->tags[0] = pippin_tokenizer_token_id(tokenizer, "<think>", strlen("<think>"));
    transcript->tags[1] = pippin_tokenizer_token_id(tokenizer, "</think>", strlen("</think>"));
    if (!options->split_reasoning) return PIPPIN_OK;

    pippin_detokenizer tail = {.tokenizer = tokenizer};
    bool opened = transcript->tags[0] < 0; /* If the tag has a token, its letters open nothing. */
    for (size_t i = count - pippin_min(count, PROMPT_TAIL); i < count; i++) {
        size_t before = transcript->decoded.size;
        pippin_detokenizer_push(&tail, prompt[i], &transcript->decoded);
        if (tail.fallback.size) pippin_detokenizer_finish(&tail, &transcript->decoded);
        const char *piece = pippin_buffer_text(&transcript->decoded) + before;
        if (transcript->tags[0] >= 0 && piece[strspn(piece, " \t\r\n")]) opened = prompt[i] == transcript->tags[0];
    }
    pippin_detokenizer_free(&tail);
    pippin_reasoning_splitter_init(&transcript->splitter, opened ? transcript->decoded.data : NULL,
                                   transcript->decoded.size);
    for (int i = 0; i < 2; i++) transcript->splitter.has_token[i] = transcript->tags[i] >= 0;
    transcript->split = true;
    pippin_buffer_truncate(&transcript->decoded, 0);
    return pippin_buffer_reserve(&transcript->reasoning, room) ? PIPPIN_OK : pippin_fail_nomem(err);
}

void pippin_transcript_free(pippin_transcript *transcript) {
    pippin_detokenizer_free(&transcript->detokenizer);
    pippin_stop_filter_free(&transcript->stops);
    pippin_reasoning_splitter_free(&transcript->splitter);
    pippin_buffer_free(&transcript->decoded);
    pippin_buffer_free(&transcript->filtered);
    pippin_buffer_free(&transcript->content);
    pippin_buffer_free(&transcript->reasoning);
    *transcript = (pippin_transcript){0};
}

/* Passes what was decoded through the later stages. */
static pippin_status flow(pippin_transcript *t, bool last, pippin_error *err) {
    pippin_buffer *passed = t->split ? &t->filtered : &t->content;
    t->stopped = pippin_stop_filter_push(&t->stops, pippin_buffer_text(&t->decoded), t->decoded.size, passed);
    if (last) t->stopped = pippin_stop_filter_finish(&t->stops, passed);
    if (t->split) {
        pippin_reasoning_splitter_push(&t->splitter, pippin_buffer_text(passed), passed->size, &t->reasoning,
                                       &t->content);
        if (last) pippin_reasoning_splitter_finish(&t->splitter, &t->reasoning, &t->content);
    }
    bool failed = t->decoded.failed || t->filtered.failed || t->content.failed || t->reasoning.failed;
    pippin_buffer_truncate(&t->decoded, 0);
    pippin_buffer_truncate(&t->filtered, 0);
    return failed ? pippin_fail_nomem(err) : PIPPIN_OK;
}

pippin_status pippin_transcript_push(pippin_transcript *transcript, int32_t id, pippin_error *err) {
    if (!transcript->detokenizer.tokenizer) return PIPPIN_OK;
    transcript->detokenizer.skip_special =
        !transcript->keeps_special && id != transcript->tags[0] && id != transcript->tags[1];
    pippin_detokenizer_push(&transcript->detokenizer, id, &transcript->decoded);
    /* Byte tokens wait for the end of their run, but a stop string among them, such as a newline, ends it now. */
    const pippin_buffer *run = &transcript->detokenizer.fallback;
    if (pippin_stop_filter_would_match(&transcript->stops, run->data, run->size) &&
        pippin_utf8_valid_prefix(run->data, run->size) == run->size)
        pippin_detokenizer_finish(&transcript->detokenizer, &transcript->decoded);
    for (int i = 0; i < 2; i++) {
        if (id != transcript->tags[i] || transcript->splitter.token_at[i] != SIZE_MAX) continue;
        size_t size = strlen(i ? "</think>" : "<think>");
        transcript->splitter.token_at[i] = transcript->stops.seen + transcript->decoded.size - size;
    }
    return flow(transcript, false, err);
}

pippin_status pippin_transcript_finish(pippin_transcript *transcript, pippin_error *err) {
    if (!transcript->detokenizer.tokenizer) return PIPPIN_OK;
    pippin_detokenizer_finish(&transcript->detokenizer, &transcript->decoded);
    return flow(transcript, true, err);
}
