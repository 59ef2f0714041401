/* What a session holds besides its states. */
#include "tasks/decoder/adapter.h"
#include "tasks/generate/session.h"

static size_t draft_bytes(const pippin_speculator *speculator) {
    return speculator->state && speculator->drafter->kind->bytes ? speculator->drafter->kind->bytes(speculator->state)
                                                                 : 0;
}

uint64_t pippin_session_working_bytes(const pippin_session *session) {
    const pippin_decoder *decoder = session->decoder;
    size_t tokens = decoder->context * (sizeof *session->tokens + sizeof *session->sequence->tokens);
    size_t results = session->logprobs.capacity + session->top_logprobs.capacity +
                     session->transcript.content.capacity + session->transcript.reasoning.capacity;
    const pippin_frame *prefill = session->sequence->prefill_frame;
    size_t frames = pippin_frame_bytes(session->sequence->frame) + (prefill ? pippin_frame_bytes(prefill) : 0);
    return frames + decoder->adapter->input_bytes(decoder) + pippin_sampler_bytes(&session->sampler) + tokens +
           results + draft_bytes(&session->speculator);
}
