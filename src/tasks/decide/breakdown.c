#include "tasks/decide/breakdown.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tasks/decide/label.h"

typedef struct label_tally {
    const char *name;
    size_t place;
    int64_t count, answered, correct;
    struct label_tally *next;
} label_tally;

typedef struct {
    const label_tally *pair[2]; /* The label and the answer: its key in the map. */
    int64_t count;
} confusion;

/* Requests may give one id different options, so labels go by name. */
typedef struct pippin_question_tally {
    const char *id;
    pippin_map labels, pairs;
    label_tally *first, *last;
    pippin_buffer predictions, confusions; /* The second holds pointers. */
    struct pippin_question_tally *next;
} question_tally;

/* These three give NULL when out of memory. */

static question_tally *find_question(pippin_breakdown *b, const char *id) {
    question_tally *found = pippin_map_get(&b->by_id, id, strlen(id));
    if (found || !(found = pippin_arena_new(&b->arena, question_tally, 1))) return found;
    found->id = pippin_arena_copy(&b->arena, id, strlen(id));
    if (!found->id || !pippin_map_put(&b->by_id, found->id, strlen(id), found)) return NULL;
    return b->last = *(b->last ? &b->last->next : &b->first) = found;
}

static label_tally *find_label(pippin_breakdown *b, question_tally *q, const pippin_question *question, size_t option) {
    const char *name = pippin_option_label(&question->request->arena, &question->source->value, option);
    label_tally *found = name ? pippin_map_get(&q->labels, name, strlen(name)) : NULL;
    if (found || !name || !(found = pippin_arena_new(&b->arena, label_tally, 1))) return found;
    *found = (label_tally){pippin_arena_copy(&b->arena, name, strlen(name)), q->labels.count};
    if (!found->name || !pippin_map_put(&q->labels, found->name, strlen(name), found)) return NULL;
    return q->last = *(q->last ? &q->last->next : &q->first) = found;
}

static confusion *find_confusion(pippin_breakdown *b, question_tally *q, confusion like) {
    confusion *found = pippin_map_get(&q->pairs, (const void *)like.pair, sizeof like.pair);
    if (found || !(found = pippin_arena_copy(&b->arena, &like, sizeof like))) return found;
    pippin_buffer_add(&q->confusions, (const void *)&found, sizeof(confusion *));
    return pippin_map_put(&q->pairs, (const void *)found->pair, sizeof found->pair, found) ? found : NULL;
}

static bool add(pippin_breakdown *b, const pippin_question *question, int label, int answer,
                pippin_prediction prediction) {
    question_tally *q = find_question(b, question->source->key);
    if (!q) return false;
    for (size_t i = q->first ? SIZE_MAX : 0; i < question->option_count; i++) /* So that they keep its order. */
        if (!find_label(b, q, question, i)) return false;
    label_tally *right = find_label(b, q, question, (size_t)label);
    label_tally *given = answer == PIPPIN_NO_OPTION ? NULL : find_label(b, q, question, (size_t)answer);
    if (!right || (!given && answer != PIPPIN_NO_OPTION)) return false;
    right->count++;
    right->correct += prediction.right;
    pippin_buffer_add(&q->predictions, &prediction, sizeof prediction);
    if (given) given->answered++;
    if (given && !prediction.right) {
        confusion *pair = find_confusion(b, q, (confusion){{right, given}});
        if (!pair) return false;
        pair->count++;
    }
    return !q->predictions.failed && !q->confusions.failed;
}

void pippin_breakdown_add(pippin_breakdown *breakdown, const pippin_question *question, int label, int answer,
                          pippin_prediction prediction) {
    breakdown->failed |= !add(breakdown, question, label, answer, prediction);
}

static int commonest_first(const void *left, const void *right) {
    const confusion *a = *(confusion *const *)left, *b = *(confusion *const *)right;
    if (a->count != b->count) return a->count > b->count ? -1 : 1;
    size_t side = a->pair[0] == b->pair[0];
    return (a->pair[side]->place > b->pair[side]->place) - (a->pair[side]->place < b->pair[side]->place);
}

static void put_question(const question_tally *q, pippin_json_writer *json, double target) {
    pippin_json_begin_object(json, q->id);
    pippin_evidence_put(json, (pippin_prediction *)(void *)q->predictions.data,
                        q->predictions.size / sizeof(pippin_prediction), target);
    pippin_json_begin_object(json, "labels");
    for (const label_tally *at = q->first; at; at = at->next) {
        pippin_json_begin_object(json, at->name);
        pippin_json_put_int(json, "count", at->count);
        pippin_json_put_int(json, "correct", at->correct);
        pippin_json_put_float(json, "precision", at->answered ? (double)at->correct / (double)at->answered : NAN);
        pippin_json_put_float(json, "recall", at->count ? (double)at->correct / (double)at->count : NAN);
        pippin_json_end_object(json);
    }
    pippin_json_end_object(json);
    confusion **all = (confusion **)(void *)q->confusions.data;
    size_t count = q->confusions.size / sizeof(confusion *);
    if (count) qsort((void *)all, count, sizeof(confusion *), commonest_first);
    pippin_json_begin_array(json, "confusions");
    for (size_t i = 0; i < count; i++) {
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "label", all[i]->pair[0]->name);
        pippin_json_put_string(json, "answer", all[i]->pair[1]->name);
        pippin_json_put_int(json, "count", all[i]->count);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
    pippin_json_end_object(json);
}

void pippin_breakdown_put(const pippin_breakdown *breakdown, pippin_json_writer *json, double target) {
    json->out->failed |= breakdown->failed;
    pippin_json_begin_object(json, "by_question");
    for (const question_tally *q = breakdown->first; q; q = q->next) put_question(q, json, target);
    pippin_json_end_object(json);
}

void pippin_breakdown_free(pippin_breakdown *breakdown) {
    for (question_tally *q = breakdown->first; q; q = q->next) {
        pippin_map_free(&q->labels);
        pippin_map_free(&q->pairs);
        pippin_buffer_free(&q->predictions);
        pippin_buffer_free(&q->confusions);
    }
    pippin_map_free(&breakdown->by_id);
    pippin_arena_free(&breakdown->arena);
}
