/* Ops that read images of the shape [batch, channels, height, width] at computed points. */
#include "ops/grid.h"
#include "ops/walk.h"

enum { X, POINTS, SAMPLING_MODE, PADDING_VALUE };
enum { PADDING_MODE = PADDING_VALUE + 1, COORDINATES_MODE, ALIGN_CORNERS, OUTPUT_HEIGHT, OUTPUT_WIDTH };
enum { ROI = PADDING_VALUE + 1, BOX_INDICES, TARGET_HEIGHT, TARGET_WIDTH, NORMALIZED, SPATIAL_SCALE, BOX_MODE };
enum { CONSTANT, BORDER, REFLECTION, SYMMETRIC };
enum { UNNORMALIZED, MINUS_ONE_TO_ONE, ZERO_TO_ONE };
enum { WIDTH_FIRST = 1, CENTER_SIZE = 2 }; /* The bits of a box mode. */

typedef struct sampler sampler;
struct sampler {
    const pippin_op_call *call;
    /* For pixel (row, column) of result `image`: sets the place (y, x) in pixels, and gives the image to read. */
    size_t (*locate)(const sampler *s, size_t image, const size_t pixel[2], double place[2]);
    size_t images, size[2], per_box;
    pippin_shape result;
    int nearest, padding, coordinates, box_mode;
    pippin_grid grid;
    const pippin_tensor *points;
};

typedef struct {
    pippin_status (*plan)(const pippin_op_call *call, sampler *s);
} sampling_op;

static double source_size(const sampler *s, int axis) { return (double)s->call->in[X]->shape.dims[2 + axis]; }

/* Folds a place into the span from `low` that is `span` long. */
static double reflect(double place, double low, double span) {
    double phase = span > 0 ? fmod(fabs(place - low), 2 * span) : 0;
    return low + (phase > span ? 2 * span - phase : phase);
}

static double to_pixels(const sampler *s, int axis, double place) {
    double size = source_size(s, axis);
    if (s->coordinates == MINUS_ONE_TO_ONE) place = (place + 1) / 2;
    if (s->coordinates != UNNORMALIZED)
        place = pippin_int_or(s->call->in[ALIGN_CORNERS], 1) ? place * (size - 1) : place * size - 0.5;
    if (s->padding == REFLECTION) place = reflect(place, 0, size - 1);
    if (s->padding == SYMMETRIC) place = reflect(place, -0.5, size);
    return s->padding == CONSTANT ? place : fmin(fmax(place, 0), size - 1);
}

static size_t locate_listed(const sampler *s, size_t image, const size_t pixel[2], double place[2]) {
    size_t at = 2 * ((image * s->size[0] + pixel[0]) * s->size[1] + pixel[1]);
    for (int axis = 0; axis < 2; axis++) place[axis] = to_pixels(s, axis, pippin_number_at(s->points, at + 1 - axis));
    return image;
}

static size_t locate_affine(const sampler *s, size_t image, const size_t pixel[2], double place[2]) {
    const float *matrix = pippin_floats(s->points) + (s->points->shape.dims[0] == 1 ? 0 : 6 * image);
    double own[2];
    for (int axis = 0; axis < 2; axis++) {
        double index = (double)pixel[axis], size = (double)s->size[axis];
        bool aligned = pippin_int_or(s->call->in[ALIGN_CORNERS], 1) && size > 1;
        own[axis] = (aligned ? 2 * index / (size - 1) : (2 * index + 1) / size) - 1;
    }
    for (int axis = 1; axis >= 0; axis--, matrix += 3)
        place[axis] = to_pixels(s, axis, matrix[0] * own[1] + matrix[1] * own[0] + matrix[2]);
    return image;
}

static double image_of_box(const sampler *s, size_t box) {
    const pippin_tensor *indices = s->call->in[BOX_INDICES];
    return indices            ? pippin_number_at(indices, box)
           : s->call->in[ROI] ? pippin_number_at(s->points, 5 * box)
                              : (double)box;
}

static bool boxes_name_images(const sampler *s) { return !s->call->in[ROI] || s->points->shape.dims[2] == 5; }

/* A place outside the image gets the padding value alone, with no share of the border. */
static size_t locate_in_box(const sampler *s, size_t image, const size_t pixel[2], double place[2]) {
    const pippin_op_call *call = s->call;
    size_t box = image / s->per_box, first = call->in[ROI] && boxes_name_images(s) ? 5 * box + 1 : 4 * box;
    for (int axis = 0; axis < 2; axis++) {
        size_t at = first + (size_t)(axis ^ (s->box_mode & WIDTH_FIRST));
        double last = source_size(s, axis) - 1, a = pippin_number_at(s->points, at),
               b = pippin_number_at(s->points, at + 2);
        double scale =
            pippin_float_or(call->in[SPATIAL_SCALE], 1) * (pippin_int_or(call->in[NORMALIZED], 0) ? last : 1);
        double start = scale * (s->box_mode & CENTER_SIZE ? a - b / 2 : a);
        double length = scale * (s->box_mode & CENTER_SIZE ? b : b - a);
        double along = pippin_grid_point(s->grid, (double)pixel[axis], (double)s->size[axis], fabs(length) + 1);
        place[axis] = (float)(start + copysign(along, length)); /* Rounded, so that a box to the edge stays inside. */
        if (place[axis] < 0 || place[axis] > last) place[axis] = NAN;
    }
    return boxes_name_images(s) ? (size_t)image_of_box(s, box) : image % s->per_box;
}

static pippin_status plan_modes(const pippin_op_call *call, sampler *s, int64_t height, int64_t width) {
    static const char *const paddings[] = {"constant", "border", "reflection", "symmetric", NULL};
    static const char *const scales[] = {"unnormalized", "normalized_minus_one_to_one", "normalized_zero_to_one", NULL};
    s->result.dims[2] = height;
    s->result.dims[3] = width;
    PIPPIN_TRY(pippin_read_choice(call, SAMPLING_MODE, (const char *[]){"bilinear", "nearest", NULL}, &s->nearest));
    PIPPIN_TRY(pippin_read_choice(call, PADDING_MODE, paddings, &s->padding));
    return pippin_read_choice(call, COORDINATES_MODE, scales, &s->coordinates);
}

static pippin_status plan_resample(const pippin_op_call *call, sampler *s) {
    const int64_t *points = s->points->shape.dims;
    s->locate = locate_listed;
    PIPPIN_TRY(pippin_check_rank(call, POINTS, 4, 4));
    PIPPIN_TRY(pippin_check_shape(call, POINTS, &PIPPIN_SHAPE(s->result.dims[0], points[1], points[2], 2)));
    return plan_modes(call, s, points[1], points[2]);
}

static pippin_status plan_affine(const pippin_op_call *call, sampler *s) {
    s->locate = locate_affine;
    PIPPIN_TRY(
        pippin_check_shape(call, POINTS, &PIPPIN_SHAPE(s->points->shape.dims[0] == 1 ? 1 : s->result.dims[0], 6)));
    return plan_modes(call, s, pippin_int_or(call->in[OUTPUT_HEIGHT], 1), pippin_int_or(call->in[OUTPUT_WIDTH], 1));
}

/* Before iOS 17 the boxes are `roi`, and the result has an axis for the images that each box is cut from. */
static pippin_status plan_crop_resize(const pippin_op_call *call, sampler *s) {
    static const char *const modes[] = {"CORNERS_HEIGHT_FIRST", "CORNERS_WIDTH_FIRST", "CENTER_SIZE_HEIGHT_FIRST",
                                        "CENTER_SIZE_WIDTH_FIRST", NULL};
    if (!call->in[ROI] == !call->in[POINTS]) return pippin_op_fail(call, "it takes either roi or boxes");
    if (call->in[ROI]) s->points = call->in[ROI];
    const int64_t *points = s->points->shape.dims;
    s->locate = locate_in_box;
    PIPPIN_TRY(pippin_check_shape(call, POINTS, &PIPPIN_SHAPE(points[0], 4)));
    PIPPIN_TRY(pippin_check_shape(call, ROI, &PIPPIN_SHAPE(points[0], 1, points[2] == 5 ? 5 : 4, 1, 1)));
    PIPPIN_TRY(pippin_check_length(call, BOX_INDICES, (size_t)points[0]));
    s->per_box = boxes_name_images(s) ? 1 : (size_t)s->result.dims[0];
    s->result = PIPPIN_SHAPE(points[0], s->result.dims[1], pippin_int_or(call->in[TARGET_HEIGHT], 1),
                             pippin_int_or(call->in[TARGET_WIDTH], 1));
    if (call->in[ROI]) s->result = pippin_with_axis(&s->result, 1, s->per_box);
    PIPPIN_TRY(pippin_read_choice(call, BOX_MODE, modes, &s->box_mode));
    return pippin_read_grid(call, SAMPLING_MODE, &s->grid);
}

static pippin_status plan_sampler(const pippin_op_call *call, sampler *s) {
    *s = (sampler){.call = call, .result = call->in[X]->shape, .points = call->in[POINTS]};
    PIPPIN_TRY(pippin_check_rank(call, X, 4, 4));
    PIPPIN_TRY(((const sampling_op *)call->def->variant)->plan(call, s));
    s->images = pippin_shape_product(&s->result, 0, s->result.rank - 3);
    for (int axis = 0; axis < 2; axis++) s->size[axis] = (size_t)pippin_shape_from_end(&s->result, 2 - axis);
    return PIPPIN_OK;
}

static pippin_status sample_infer(pippin_op_call *call) {
    sampler s;
    PIPPIN_TRY(plan_sampler(call, &s));
    return pippin_set_result_shape(call, &s.result);
}

/* The pixels around a place that lie in the image, and the padding's share. */
typedef struct {
    size_t count, offsets[4];
    float shares[4], padding;
} neighbours;

static neighbours neighbours_of(const sampler *s, double y, double x) {
    neighbours around = {0};
    if (!isfinite(y) || !isfinite(x)) return (neighbours){.padding = 1};
    double top = floor(y), left = floor(x), width = source_size(s, 1);
    for (int corner = 0; corner < 4; corner++) {
        double row = top + (corner >> 1), column = left + (corner & 1);
        float share = (float)((corner >> 1 ? y - top : 1 - (y - top)) * (corner & 1 ? x - left : 1 - (x - left)));
        if (row < 0 || row >= source_size(s, 0) || column < 0 || column >= width) {
            around.padding += share;
        } else if (share != 0) {
            around.offsets[around.count] = (size_t)(row * width + column);
            around.shares[around.count++] = share;
        }
    }
    return around;
}

static void sample_rows(const void *context, const pippin_range *range) {
    const sampler *s = context;
    const pippin_tensor *x = s->call->in[X];
    size_t channels = (size_t)x->shape.dims[1], plane = pippin_shape_product(&x->shape, 2, 4);
    float padding = pippin_float_or(s->call->in[PADDING_VALUE], 0);
    for (size_t i = range->begin * s->size[1]; i < range->end * s->size[1]; i++) {
        size_t area = s->size[0] * s->size[1], image = i / area;
        double place[2];
        size_t source = s->locate(s, image, (size_t[]){i % area / s->size[1], i % s->size[1]}, place);
        for (int axis = 0; axis < 2 && s->nearest; axis++) place[axis] = nearbyint(place[axis]);
        neighbours around = neighbours_of(s, place[0], place[1]);
        for (size_t channel = 0; channel < channels; channel++) {
            float sum = around.padding != 0 ? around.padding * padding : 0;
            for (size_t k = 0; k < around.count; k++)
                sum += around.shares[k] * pippin_floats(x)[(source * channels + channel) * plane + around.offsets[k]];
            pippin_floats(s->call->out)[(image * channels + channel) * area + i % area] = sum;
        }
    }
}

static pippin_status sample_run(pippin_op_call *call) {
    sampler s;
    PIPPIN_TRY(plan_sampler(call, &s));
    const int64_t *x = call->in[X]->shape.dims;
    for (size_t box = 0; s.locate == locate_in_box && boxes_name_images(&s) && box < s.images; box++) {
        double image = image_of_box(&s, box);
        if (!(image >= 0 && image < (double)x[0]))
            return pippin_op_fail(call, "box %zu names image %g of %lld", box, image, (long long)x[0]);
    }
    if (pippin_count(call->out))
        pippin_parallel(call->compute, s.images * s.size[0], s.size[1] * (size_t)(64 + 8 * x[1]), sample_rows, &s);
    return PIPPIN_OK;
}

enum { FLOATS = PIPPIN_PARAM_FLOAT, SCALAR = FLOATS | PIPPIN_PARAM_OPTIONAL | PIPPIN_PARAM_SCALAR };

#define SAMPLES(plan) .variant = &(const sampling_op){plan}, .infer = sample_infer, .run = sample_run

/* clang-format off */
#define MODES {"sampling_mode", PIPPIN_STRING_SETTING}, {"padding_value", SCALAR},                  \
              {"padding_mode", PIPPIN_STRING_SETTING}, {"coordinates_mode", PIPPIN_STRING_SETTING}, \
              {"align_corners", PIPPIN_BOOL_SETTING}

static const pippin_op_def ops[] = {
    {.name = "resample", .params = {{"x", FLOATS}, {"coordinates", PIPPIN_PARAM_NUMBER}, MODES},
     SAMPLES(plan_resample)},
    {.name = "affine",
     .params = {{"x", FLOATS}, {"transform_matrix", FLOATS}, MODES,
                {"output_height", PIPPIN_INT_SETTING}, {"output_width", PIPPIN_INT_SETTING}},
     SAMPLES(plan_affine)},
    {.name = "crop_resize",
     .params = {{"x", FLOATS}, {"boxes", PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_OPTIONAL},
                {"sampling_mode", PIPPIN_STRING_SETTING}, {"pad_value", SCALAR},
                {"roi", FLOATS | PIPPIN_PARAM_OPTIONAL}, {"box_indices", PIPPIN_PARAM_INT | PIPPIN_PARAM_OPTIONAL},
                {"target_height", PIPPIN_INT_SETTING}, {"target_width", PIPPIN_INT_SETTING},
                {"normalized_coordinates", PIPPIN_BOOL_SETTING}, {"spatial_scale", SCALAR},
                {"box_coordinate_mode", PIPPIN_STRING_SETTING}},
     SAMPLES(plan_crop_resize)},
};
/* clang-format on */

const pippin_op_family pippin_ops_resample = {ops, PIPPIN_COUNT(ops)};
