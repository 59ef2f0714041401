#include "checkpoint/families/family.h"

const pippin_family *const pippin_families[] = {&pippin_llama,
                                                &pippin_qwen2,
                                                &pippin_qwen3,
                                                &pippin_qwen3_5,
                                                &pippin_mistral,
                                                &pippin_ministral,
                                                &pippin_ministral3,
                                                &pippin_gemma3,
                                                &pippin_gemma4,
                                                &pippin_phi3,
                                                &pippin_smollm3,
                                                &pippin_granite,
                                                &pippin_granite4,
                                                &pippin_lfm2,
                                                &pippin_gpt2,
                                                &pippin_bert,
                                                &pippin_roberta,
                                                &pippin_xlm_roberta,
                                                NULL};
const pippin_family *const pippin_dflash_family = &pippin_qwen3;
const char pippin_dspark_class[] = "Qwen3DSparkModel";
