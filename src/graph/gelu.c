/* Replaces a GELU that is written out in parts by one node:
 *
 *     x * (1 + erf(x / sqrt(2))) / 2    or    x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2
 *
 * Exporters order and group these in many ways, so the match is by algebra: the outer product is
 * flattened, and the function's argument is expanded as a polynomial in x. */
#include <math.h>

#include "graph/pass.h"

enum {
    TERMS = 4,  /* powers 0 to 3 */
    DEEPEST = 6 /* levels of nodes that are looked through */
};

/* Allows for constants rounded to float32, or written with six digits. */
#define TOLERANCE 1e-6

typedef struct polynomial {
    double terms[TERMS];
} polynomial;

typedef struct matcher {
    const sl_pass *pass;
    int constant_rank; /* the highest among the constants met */
    double coefficient;
    sl_id factors[2]; /* of the outer product, other than constants */
    size_t factor_count;
    sl_id x;
} matcher;

static bool is_close(double value, double expected) {
    return fabs(value - expected) <= TOLERANCE * expected;
}

/* Only moderate positive constants pass, so regrouping cannot hide a cancellation or overflow. */
static bool read_number(matcher *self, sl_id id, double *value) {
    const sl_tensor *tensor = sl_pass_scalar(self->pass, id, value);
    if (!tensor || tensor->dtype != SL_FLOAT32 || !(*value >= 0.01 && *value <= 4)) {
        return false;
    }
    self->constant_rank = (int)sl_max(self->constant_rank, tensor->rank);
    return true;
}

static bool multiply(polynomial *a, const polynomial *b) {
    polynomial product = {{0}};
    for (int i = 0; i < TERMS; i++) {
        for (int k = 0; k < TERMS; k++) {
            double term = a->terms[i] * b->terms[k];
            if (i + k < TERMS) {
                product.terms[i + k] += term;
            } else if (term != 0) {
                return false;
            }
        }
    }
    *a = product;
    return true;
}

static bool raise_to(matcher *self, sl_id exponent, polynomial *base) {
    double power = 0;
    const sl_tensor *tensor = sl_pass_scalar(self->pass, exponent, &power);
    if (!tensor || (power != 2 && power != 3)) {
        return false;
    }
    self->constant_rank = (int)sl_max(self->constant_rank, tensor->rank);
    polynomial once = *base;
    return multiply(base, &once) && (power == 2 || multiply(base, &once));
}

/* The depth is bounded by DEEPEST. */
static bool expand(matcher *self, sl_id id, int depth, polynomial *result) {
    const sl_pass *pass = self->pass;
    *result = (polynomial){{0, id == self->x}};
    if (id == self->x || read_number(self, id, &result->terms[0])) {
        return true;
    }
    const sl_node *node = depth < DEEPEST ? sl_pass_producer(pass, id, 1) : NULL;
    if (!node || node->input_count != 2 || !expand(self, node->inputs[0], depth + 1, result)) {
        return false;
    }
    polynomial other = {{0}};
    if (sl_pass_matches_arithmetic(pass, node, "Pow")) {
        return raise_to(self, node->inputs[1], result);
    }
    if (sl_pass_matches_arithmetic(pass, node, "Div")) {
        double divisor = 1;
        return read_number(self, node->inputs[1], &divisor) &&
               multiply(result, &(polynomial){{1 / divisor}});
    }
    if (!expand(self, node->inputs[1], depth + 1, &other)) {
        return false;
    }
    if (sl_pass_matches_arithmetic(pass, node, "Add")) {
        for (int i = 0; i < TERMS; i++) {
            result->terms[i] += other.terms[i];
        }
        return true;
    }
    return sl_pass_matches_arithmetic(pass, node, "Mul") && multiply(result, &other);
}

static bool is_product(const sl_pass *pass, const sl_node *node) {
    return sl_pass_matches_arithmetic(pass, node, "Mul") ||
           sl_pass_matches_arithmetic(pass, node, "Div");
}

/* Gathers the factors of a Mul or Div. It never looks inside x, which has several readers.
 */
static bool flatten(matcher *self, const sl_node *node, int depth) {
    for (size_t side = 0; side < 2; side++) {
        sl_id id = node->inputs[side];
        bool divides = side == 1 && sl_node_is(node, "Div");
        const sl_node *inner = sl_pass_producer(self->pass, id, 1);
        double value = 1;
        if (read_number(self, id, &value)) {
            self->coefficient *= divides ? 1 / value : value;
        } else if (!divides && depth < DEEPEST && is_product(self->pass, inner)) {
            if (!flatten(self, inner, depth + 1)) {
                return false;
            }
        } else if (!divides && self->factor_count < SL_COUNT_OF(self->factors)) {
            self->factors[self->factor_count++] = id;
        } else {
            return false;
        }
    }
    return true;
}

static bool argument_is(matcher *self, const sl_node *function, double linear, double cubic) {
    polynomial found;
    return expand(self, function->inputs[0], 0, &found) && found.terms[0] == 0 &&
           is_close(found.terms[1], linear) && found.terms[2] == 0 &&
           is_close(found.terms[3], cubic);
}

/* If `id` is 1 + erf(...) or 1 + tanh(...) as GELU has them, Gelu's `approximate`; else NULL. */
static const char *match_gate(matcher *self, sl_id id) {
    const sl_pass *pass = self->pass;
    const sl_node *sum = sl_pass_producer(pass, id, 1);
    for (size_t side = 0; side < 2 && sl_pass_matches_arithmetic(pass, sum, "Add"); side++) {
        double one = 0;
        if (!read_number(self, sum->inputs[side], &one) || one != 1) {
            continue;
        }
        const sl_node *function = sl_pass_producer(pass, sum->inputs[1 - side], 1);
        if (sl_pass_matches(pass, function, "Erf") && argument_is(self, function, M_SQRT1_2, 0)) {
            return "none";
        }
        double slope = sqrt(M_2_PI);
        if (sl_pass_matches(pass, function, "Tanh") &&
            argument_is(self, function, slope, slope * 0.044715)) {
            return "tanh";
        }
    }
    return NULL;
}

static sl_status fuse_product(sl_pass *pass, const bool *wide, sl_node *node) {
    matcher self = {.pass = pass, .coefficient = 1};
    if (!flatten(&self, node, 0) || self.factor_count != 2 || !is_close(self.coefficient, 0.5)) {
        return SL_OK;
    }
    for (size_t side = 0; side < 2; side++) {
        self.x = self.factors[side];
        sl_attribute approximate = {.name = "approximate",
                                    .kind = SL_ATTRIBUTE_STRING,
                                    .string = match_gate(&self, self.factors[1 - side])};
        /* A constant with more axes than x would add them to the result. */
        if (approximate.string && self.constant_rank <= (wide[self.x] ? 1 : 0)) {
            sl_node fused = {.type = "Gelu",
                             .opset = 20,
                             .inputs = &self.x,
                             .input_count = 1,
                             .attributes = &approximate,
                             .attribute_count = 1};
            return sl_pass_replace(pass, node, &fused);
        }
    }
    return SL_OK;
}

sl_status sl_pass_fuse_gelus(sl_pass *pass) {
    const bool *wide = NULL;
    SL_TRY(sl_pass_find_wide_values(pass, &wide));
    for (size_t i = 0; i < pass->graph->nodes.count; i++) {
        sl_node *node = pass->graph->nodes.items[i];
        if (is_product(pass, node)) {
            SL_TRY(fuse_product(pass, wide, node));
        }
    }
    return SL_OK;
}
