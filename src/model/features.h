/* The public view of element types and features. */
#ifndef PIPPIN_MODEL_FEATURES_H
#define PIPPIN_MODEL_FEATURES_H

#include "base/json.h"
#include "graph/graph.h"
#include "pippin/model.h"

enum { PIPPIN_FEATURE_KINDS = 3 };

pippin_element_type pippin_element_type_of(pippin_dtype dtype);
pippin_dtype pippin_dtype_of(pippin_element_type type); /* PIPPIN_DTYPE_NONE for any unknown value. */

const pippin_features *pippin_features_of(const pippin_function *function, pippin_feature_kind kind);
/* An array in `arena` that points into `features`; NULL when out of memory. */
const pippin_feature_info *pippin_features_describe(pippin_arena *arena, const pippin_features *features);
/* As reports list them: [{name, dtype, shape, lower?, upper?, choices?, optional?}]. */
void pippin_features_put(pippin_json_writer *json, const char *key, const pippin_features *features);

#endif
