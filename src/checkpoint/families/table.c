#include "checkpoint/families/family.h"

const pippin_family *const pippin_families[] = {&pippin_llama, &pippin_qwen2, &pippin_qwen3, &pippin_qwen3_5, NULL};
const pippin_family *const pippin_dflash_family = &pippin_qwen3;
