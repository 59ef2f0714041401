/* Joining a sequence to a shared cache. */
#include "model/model.h"

static pippin_prompt *prompt_of(const pippin_chat *chat, const char *messages) {
    pippin_prompt *prompt;
    return pippin_chat_encode(chat, messages, strlen(messages), NULL, &prompt, NULL) == PIPPIN_OK ? prompt : NULL;
}

/* The control token that the template puts after a user's message, or -1. */
static int32_t find_message_end(const pippin_chat *chat) {
    pippin_prompt *a = prompt_of(chat, "[{\"role\":\"user\",\"content\":\"a\"}]");
    pippin_prompt *b = prompt_of(chat, "[{\"role\":\"user\",\"content\":\"b\"}]");
    int32_t found = -1;
    /* Back through what follows the text, which the two have in common. */
    for (size_t i = a ? a->count : 0, j = b ? b->count : 0; i-- && j-- && a->ids[i] == b->ids[j];)
        if (pippin_tokenizer_is_special(pippin_chat_tokenizer(chat), a->ids[i])) found = a->ids[i];
    pippin_prompt_free(a);
    pippin_prompt_free(b);
    return found;
}

static int32_t message_end(pippin_model *model) {
    const pippin_chat *chat;
    if (pippin_model_chat(model, &chat, NULL) != PIPPIN_OK) return -1;
    pthread_mutex_lock(&model->lock);
    if (!model->knows_message_end) model->message_end = find_message_end(chat);
    model->knows_message_end = true;
    pthread_mutex_unlock(&model->lock);
    return model->message_end;
}

pippin_status pippin_model_share(pippin_model *model, pippin_sequence *sequence, pippin_cache *cache,
                                 const char *client, pippin_error *err) {
    if (client && !cache) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a client needs a cache");
    if (client && strlen(client) > PIPPIN_MAX_CLIENT_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a client's name has at most %d bytes", PIPPIN_MAX_CLIENT_BYTES);
    pippin_sharing *sharing = &pippin_sequence_kv(sequence)->sharing;
    if (cache) pippin_sequence_rewind(sequence, 0);
    *sharing = (pippin_sharing){.cache = model->decoder.caches ? cache : NULL, .guarded = client};
    if (!client) return PIPPIN_OK;
    memcpy(sharing->client, client, strlen(client) + 1);
    sharing->message_end = message_end(model);
    return PIPPIN_OK;
}
