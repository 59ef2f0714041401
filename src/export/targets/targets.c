#include "export/targets/target.h"

const pippin_export_target *const pippin_export_targets[] = {[PIPPIN_TARGET_DEFAULT] = &pippin_gpu_target,
                                                             [PIPPIN_TARGET_GPU] = &pippin_gpu_target,
                                                             [PIPPIN_TARGET_NEURAL_ENGINE] =
                                                                 &pippin_neural_engine_target};
