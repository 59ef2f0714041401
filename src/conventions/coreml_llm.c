/* The layouts of the project CoreML-LLM. Both take one token a call, with a mask over the whole cache. */
#include <math.h>

#include "base/file.h"
#include "conventions/link.h"
#include "conventions/table.h"

#define PORTS                                                                                                          \
    PIPPIN_LINKED_INPUTS, PIPPIN_LINKED_FIRST_SLOT, PIPPIN_LINKED_RECURRENT,                                           \
        PIPPIN_LINKED_LOGITS, [PIPPIN_ROLE_KV] = {.name = "kv_cache"}
#define EMBEDDING_FILE "embed_weight.bin"
#define HEAD_PART "chunk_head"

/* One package, which picks the token. */
const pippin_convention pippin_coreml_llm_convention = {
    .name = "coreml-llm",
    .ports = {PORTS},
    .blocked = -INFINITY,
    .check = pippin_caches_span_mask,
    .wires = (const pippin_input_wire[]){{"input_ids", PIPPIN_GIVEN_TOKENS},
                                         {"position_ids", PIPPIN_GIVEN_POSITIONS},
                                         {"causal_mask", PIPPIN_GIVEN_MASK},
                                         {"update_mask", PIPPIN_GIVEN_WRITE_MASK},
                                         {"image_embedding", PIPPIN_GIVEN_ZEROS, true},
                                         {0}},
    .stands_alone = true,
    .settings = {.file = "model_config.json",
                 .stop_ids = "eos_token_id",
                 .tokenizer_name = "tokenizer_repo",
                 .tokenizer_folder = "hf_model"},
};

static bool holds_chunks(const char *folder) {
    return pippin_part_exists(folder, "chunk_a") || pippin_part_exists(folder, "chunk_0");
}

/* The chunks are lettered or numbered, and no file lists them. The head is in the last, or in a part of its own. */
static pippin_status link_chunks(pippin_linker *linker) {
    pippin_arena *arena = &linker->graph->arena;
    bool lettered = pippin_part_exists(linker->folder, "chunk_a");
    pippin_part parts[PIPPIN_MAX_PARTS];
    size_t count = 0;
    for (size_t i = 0; i < (lettered ? 'z' - 'a' + 1 : PIPPIN_MAX_CHUNKS + 1); i++) {
        const char *stem = lettered ? pippin_arena_format(arena, "chunk_%c", (char)('a' + i))
                                    : pippin_arena_format(arena, "chunk_%zu", i);
        if (!stem) return pippin_fail_nomem(linker->err);
        if (!pippin_part_exists(linker->folder, stem)) continue;
        if (count < i)
            return pippin_fail(linker->err, PIPPIN_ERR_IO, "%s: a chunk before %s is missing", linker->folder, stem);
        if (count == PIPPIN_MAX_CHUNKS)
            return pippin_fail(linker->err, PIPPIN_ERR_LIMIT, "%s: has more than %d chunks", linker->folder,
                               PIPPIN_MAX_CHUNKS);
        PIPPIN_TRY(pippin_part_read(linker, stem, &parts[count++]));
    }
    if (!count || pippin_part_exists(linker->folder, HEAD_PART))
        PIPPIN_TRY(pippin_part_read(linker, HEAD_PART, &parts[count++]));
    return pippin_link_model(linker, parts, count);
}

const pippin_convention pippin_coreml_llm_chunks_convention = {
    .name = "coreml-llm-chunks",
    .ports = {PORTS},
    .blocked = -PIPPIN_FP16_MAX,
    .check = pippin_caches_span_mask,
    .wires = (const pippin_input_wire[]){{"hidden_in", PIPPIN_GIVEN_HIDDEN},
                                         {"cos", PIPPIN_GIVEN_COS},
                                         {"sin", PIPPIN_GIVEN_SIN},
                                         {"causal_mask", PIPPIN_GIVEN_MASK},
                                         {"current_pos", PIPPIN_GIVEN_FIRST_SLOT},
                                         {0}},
    .hidden_output = "hidden",
    .embedding_file = EMBEDDING_FILE,
    .manifests = {EMBEDDING_FILE, "head_meta.json"},
    .holds = holds_chunks,
    .link = link_chunks,
};
