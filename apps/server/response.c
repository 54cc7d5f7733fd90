/* Every number reads back as the same value. printf would take as long over a float as a small
 * model takes to compute it, so those have a writer of their own. */
#include "response.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/json_writer.h"
#include "common/numbers.h"
#include "datatypes.h"

enum {
    LONGEST_ELEMENT = 32 /* characters, with the comma */
};

/* Each of these returns the end of what it wrote. */
static char *put_digits(char *to, uint64_t value) {
    char digits[20];
    char *first = digits + sizeof digits;
    do {
        *--first = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    return mempcpy(to, first, (size_t)(digits + sizeof digits - first));
}

/* `significand` / 10^`scale`, always with a point or an exponent. */
static char *put_decimal(char *to, uint64_t significand, int scale) {
    char digits[20];
    int length = (int)(put_digits(digits, significand) - digits);
    int point = length - scale; /* how many digits come before it */
    int exponent = point > 9 || point < -3 ? point - 1 : 0;
    point -= exponent;
    while (length > 1 && digits[length - 1] == '0') {
        length--;
    }
    for (int place = point > 0 ? 0 : point - 1; place < length || place <= point; place++) {
        to = place == point ? stpcpy(to, ".") : to;
        *to++ = (char)(place >= 0 && place < length ? digits[place] : '0');
    }
    if (exponent) {
        to = put_digits(stpcpy(to, exponent < 0 ? "e-" : "e"), (uint64_t)abs(exponent));
    }
    return to;
}

/* The fewest digits, from six, that lie well inside the float's interval. Nine always do, and a
 * double has precision to spare for deciding. */
static char *put_float(char *to, float magnitude) {
    if (magnitude == 0) {
        return stpcpy(to, "0.0");
    }
    double tolerance = 0.499 * (magnitude - nextafterf(magnitude, 0));
    int scale = 5 - (int)floor(log10((double)magnitude));
    double factor = pow(10, scale);
    for (int digits = 6; digits < 9; digits++, scale++) {
        if (fabs(rint(magnitude * factor) - magnitude * factor) < tolerance * factor) {
            break;
        }
        factor *= 10;
    }
    return put_decimal(to, (uint64_t)rint(magnitude * factor), scale);
}

static char *put_double(char *to, double magnitude) {
    int length = snprintf(to, LONGEST_ELEMENT - 2, "%.15g", magnitude);
    if (strtod(to, NULL) != magnitude) {
        length = snprintf(to, LONGEST_ELEMENT - 2, "%.17g", magnitude);
    }
    return strpbrk(to, ".e") ? to + length : stpcpy(to + length, ".0");
}

static char *put_element(char *to, sl_dtype dtype, number value) {
    if (dtype == SL_BOOL) {
        return stpcpy(to, value != 0 ? "true" : "false");
    }
    if (!isfinite(value)) { /* JSON has no such number */
        return stpcpy(to, isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    }
    to = signbit(value) ? stpcpy(to, "-") : to;
    return dtype == SL_FLOAT64    ? put_double(to, (double)fabsl(value))
           : is_float_type(dtype) ? put_float(to, (float)fabsl(value))
                                  : put_digits(to, (uint64_t)fabsl(value));
}

static void print_elements(FILE *stream, const output *tensor) {
    char text[128 * LONGEST_ELEMENT];
    for (size_t i = 0; i < tensor->count && !ferror(stream);) {
        char *end = text;
        for (; i < tensor->count && end + LONGEST_ELEMENT <= text + sizeof text; i++) {
            end = put_element(i ? stpcpy(end, ",") : end, tensor->dtype,
                              load_number(tensor->data, tensor->dtype, i));
        }
        (void)fwrite(text, 1, (size_t)(end - text), stream);
    }
}

static void emit_output(json_writer *writer, const output *tensor) {
    emit_open(writer, NULL, '{');
    emit_string(writer, "name", tensor->name);
    emit_string(writer, "datatype", datatype_name(tensor->dtype));
    emit_open(writer, "shape", '[');
    for (int axis = 0; axis < tensor->rank; axis++) {
        emit_unsigned(writer, NULL, (uint64_t)tensor->dims[axis]);
    }
    emit_close(writer, ']');
    if (tensor->binary) {
        emit_open(writer, "parameters", '{');
        emit_unsigned(writer, "binary_data_size", tensor->count * sl_dtype_bytes(tensor->dtype));
        emit_close(writer, '}');
    } else {
        emit_open(writer, "data", '[');
        print_elements(writer->stream, tensor);
        emit_close(writer, ']');
    }
    emit_close(writer, '}');
}

void print_response(FILE *stream, const void *context) {
    const response *self = context;
    json_writer writer = {.stream = stream};
    emit_open(&writer, NULL, '{');
    emit_string(&writer, "model_name", self->model);
    emit_string(&writer, "model_version", self->version);
    if (self->id) {
        emit_string(&writer, "id", self->id);
    }
    emit_open(&writer, "outputs", '[');
    for (size_t i = 0; i < self->output_count; i++) {
        emit_output(&writer, &self->outputs[i]);
    }
    emit_close(&writer, ']');
    emit_close(&writer, '}');
}
