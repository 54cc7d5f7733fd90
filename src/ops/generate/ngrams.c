/* TfIdfVectorizer, on integers. Each job indexes the pool of n-grams in a hash table. */
#include <string.h>

#include "ops/elementwise/pointwise.h"
#include "ops/shapes.h"

typedef enum weighting {
    TF,
    IDF,
    TF_IDF
} weighting;

typedef struct ngram_params {
    weighting weighting;
    int64_t shortest, longest, most_skipped;
    sl_ints pool, starts; /* where the n-grams of each length start in the pool */
    sl_ints places;       /* of each n-gram in a row of the output */
    const float *weights; /* for each n-gram; may be NULL */
    int64_t width;        /* of a row of the output */
} ngram_params;

/* Where the n-grams of a length end in the pool. */
static int64_t end_of(const ngram_params *params, int64_t length) {
    return (size_t)length < params->starts.count ? params->starts.items[length]
                                                 : (int64_t)params->pool.count;
}

static sl_status check_pool(ngram_params *params) {
    size_t count = 0;
    for (int64_t length = 1; (size_t)length <= params->starts.count; length++) {
        int64_t start = params->starts.items[length - 1];
        int64_t end = end_of(params, length);
        if (start < 0 || end < start || (end - start) % length != 0) {
            return sl_fail(SL_CODE_FORMAT, "\"ngram_counts\" does not divide the pool");
        }
        count += (size_t)((end - start) / length);
    }
    if (count == 0 || count != params->places.count) {
        return sl_fail(SL_CODE_FORMAT, "the pool has %zu n-grams, and \"ngram_indexes\" %zu", count,
                       params->places.count);
    }
    for (size_t i = 0; i < count; i++) {
        if (params->places.items[i] < 0 || params->places.items[i] >= SL_MAX_ELEMENTS) {
            return sl_fail(SL_CODE_FORMAT, "\"ngram_indexes\" must be from 0 to 2^40");
        }
        params->width = sl_max(params->width, params->places.items[i] + 1);
    }
    return SL_OK;
}

static sl_status ngram_parse(sl_attributes *attributes, void *params) {
    static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
    ngram_params *grams = params;
    if (sl_attribute_find(attributes, "pool_strings", SL_ATTRIBUTE_STRINGS)) {
        return sl_fail(SL_CODE_UNSUPPORTED, "strings are not supported");
    }
    const sl_attribute *weights = sl_attribute_find(attributes, "weights", SL_ATTRIBUTE_FLOATS);
    *grams = (ngram_params){.weighting = (weighting)sl_attribute_choice(attributes, "mode", modes),
                            .shortest = sl_attribute_int(attributes, "min_gram_length", 0),
                            .longest = sl_attribute_int(attributes, "max_gram_length", 0),
                            .most_skipped = sl_attribute_int(attributes, "max_skip_count", -1),
                            .pool = sl_attribute_ints(attributes, "pool_int64s"),
                            .starts = sl_attribute_ints(attributes, "ngram_counts"),
                            .places = sl_attribute_ints(attributes, "ngram_indexes"),
                            .weights = weights && weights->count ? weights->reals : NULL};
    if (grams->shortest < 1 || grams->longest < grams->shortest || grams->most_skipped < 0) {
        return sl_fail(SL_CODE_FORMAT, "the lengths or the skip count are missing or out of order");
    }
    if (weights && weights->count && weights->count != grams->places.count) {
        return sl_fail(SL_CODE_FORMAT, "\"weights\" must be as long as \"ngram_indexes\"");
    }
    grams->longest = sl_min(grams->longest, (int64_t)grams->starts.count);
    return check_pool(grams);
}

static sl_dtype ngram_type(const sl_call *call, size_t output) {
    (void)call;
    (void)output;
    return SL_FLOAT32;
}

static sl_status ngram_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_require_indices(call, 0));
    SL_TRY(sl_require_axes(call, 0, "the input", x->rank == 1 ? 1 : 2));
    int64_t dims[] = {x->dims[0], 0};
    dims[x->rank - 1] = ((const ngram_params *)call->params)->width;
    return sl_tensor_make(SL_FLOAT32, x->rank, dims, call->outputs[0]);
}

typedef struct entry {
    const int64_t *items; /* NULL in a free slot */
    int64_t length;
    size_t number;
} entry;

static size_t slot_count(const ngram_params *params) {
    return 2 * params->places.count + 1;
}

static sl_status ngram_prepare(sl_call *call, sl_work *work) {
    const ngram_params *params = call->params;
    const sl_tensor *x = call->inputs[0];
    work->cost += SL_WIDENED_COST * (double)params->longest * (double)sl_tensor_count(x);
    work->scratch_bytes =
        slot_count(params) * sizeof(entry) + (size_t)x->dims[x->rank - 1] * sizeof(int64_t);
    sl_work_divide_outer(work, 1U << (x->rank - 1));
    return SL_OK;
}

static void ngram_footprint(const sl_call *call, size_t input, const sl_region *region,
                            sl_region *needed) {
    if (call->inputs[input]->rank == 2) {
        sl_follow_axis(needed, 0, region, 0);
    }
}

static bool holds(const entry *slot, const int64_t *items, int64_t length, int64_t step) {
    bool same = slot->length == length;
    for (int64_t i = 0; same && i < length; i++) {
        same = slot->items[i] == items[i * step];
    }
    return same;
}

/* The slot that holds an n-gram, or else the free one where it belongs. */
static entry *find(const sl_job *job, const int64_t *items, int64_t length, int64_t step) {
    entry *table = job->scratch;
    size_t slots = slot_count(job->call->params);
    uint64_t hash = 0;
    for (int64_t i = 0; i < length; i++) {
        hash = (hash + (uint64_t)items[i * step] + 1) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    size_t at = hash % slots;
    while (table[at].items && !holds(&table[at], items, length, step)) {
        at = (at + 1) % slots;
    }
    return &table[at];
}

static void index_pool(const sl_job *job) {
    const ngram_params *params = job->call->params;
    memset(job->scratch, 0, slot_count(params) * sizeof(entry));
    size_t number = 0;
    for (int64_t length = 1; length <= params->longest; length++) {
        for (int64_t at = params->starts.items[length - 1]; at < end_of(params, length);
             at += length) {
            const int64_t *items = params->pool.items + at;
            *find(job, items, length, 1) = (entry){items, length, number++};
        }
    }
}

static void count_hit(const ngram_params *params, size_t number, float *y) {
    float weight = params->weights && params->weighting != TF ? params->weights[number] : 1;
    float *place = y + params->places.items[number];
    *place = params->weighting == IDF ? weight : *place + weight;
}

static void count_row(const sl_job *job, const int64_t *tokens, int64_t count, float *y) {
    const ngram_params *params = job->call->params;
    memset(y, 0, (size_t)params->width * sizeof *y);
    for (int64_t length = params->shortest; length <= params->longest; length++) {
        int64_t most_skipped = length == 1 ? 0 : sl_min(params->most_skipped, count / (length - 1));
        for (int64_t step = 1; step <= most_skipped + 1 && sl_job_goes_on(job, count); step++) {
            for (int64_t first = 0; first + (length - 1) * step < count; first++) {
                const entry *found = find(job, tokens + first, length, step);
                if (found->items) {
                    count_hit(params, found->number, y);
                }
            }
        }
    }
}

static sl_status ngram_run(const sl_job *job) {
    const ngram_params *params = job->call->params;
    const sl_tensor *x = job->call->inputs[0];
    int64_t count = x->dims[x->rank - 1];
    sl_number *tokens = (void *)((entry *)job->scratch + slot_count(params));
    index_pool(job);
    int64_t end = x->rank == 2 ? sl_region_end(&job->region, 0) : 1;
    for (int64_t row = job->region.start[0]; row < end; row++) {
        sl_numbers_load(tokens, false, job->inputs[0], x->dtype, row * count, 1, count);
        count_row(job, (const void *)tokens, count, (float *)job->outputs[0] + row * params->width);
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "TfIdfVectorizer",
    .since = 9,
    .min_inputs = 1,
    .max_inputs = 1,
    .params_size = sizeof(ngram_params),
    .parse = ngram_parse,
    .type = ngram_type,
    .infer = ngram_infer,
    .prepare = ngram_prepare,
    .footprint = ngram_footprint,
    .run = ngram_run,
}};

SL_OP_FAMILY(ngrams, rows);
