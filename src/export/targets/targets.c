#include "export/targets/target.h"

const pippin_export_target *const pippin_export_targets[] = {&pippin_gpu_target, NULL};
