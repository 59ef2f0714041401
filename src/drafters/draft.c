#include "drafters/draft.h"

#include <assert.h>

static const float GRADE_BOUNDS[PIPPIN_DRAFT_GRADES + 1] = {0, 0.2f, 0.35f, 0.5f, 0.65f, 0.8f, 0.9f, 0.97f, 1};

int pippin_draft_grade(float confidence) {
    int grade = 0;
    while (grade + 1 < PIPPIN_DRAFT_GRADES && confidence >= GRADE_BOUNDS[grade + 1]) grade++;
    return grade;
}

double pippin_grade_confidence(int grade) { return (GRADE_BOUNDS[grade] + GRADE_BOUNDS[grade + 1]) / 2; }

bool pippin_draft_add(pippin_draft *draft, int32_t id, float confidence) {
    assert(draft->count < draft->most && draft->most < PIPPIN_MAX_DRAFT_BLOCK);
    draft->ids[draft->count] = id;
    draft->confidences[draft->count++] = confidence;
    draft->reach *= draft->chances[pippin_draft_grade(confidence)];
    return draft->count < draft->most && draft->reach >= draft->bars[draft->count];
}

size_t pippin_likeliest(const pippin_vector_kernels *kernels, const float *logits, size_t count, float *spare,
                        float *probability) {
    size_t best = kernels->argmax(logits, count);
    if (best == SIZE_MAX) return best;
    kernels->softmax(logits, spare, count);
    *probability = spare[best];
    return best;
}
