/* Runs a model with one input inside 64 MiB, and prints each output's shape and first element.
 *
 *     cc run_model.c $(pkg-config --cflags --libs sluice) -o run_model
 *     ./run_model model.onnx input.npy
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <sluice/sluice.h>

static void print_output(const char *name, const sl_value *value) {
    printf("%s: %s [", name, sl_dtype_name(sl_value_dtype(value)));
    for (int axis = 0; axis < sl_value_rank(value); axis++) {
        printf("%s%" PRId64, axis ? "," : "", sl_value_dims(value)[axis]);
    }
    printf("]");
    if (sl_value_dtype(value) == SL_FLOAT32 && sl_value_count(value) > 0) {
        printf(", starting with %g", *(const float *)sl_value_data(value));
    }
    printf("\n");
}

static sl_status run(sl_model *model, const sl_value *value) {
    const sl_model_info *info = sl_model_describe(model);
    if (info->input_count != 1) {
        return sl_status_create(SL_CODE_ARGUMENT, "this example takes models with one input");
    }
    /* Each NULL entry receives a new value. */
    sl_value **outputs = calloc(info->output_count, sizeof *outputs);
    if (!outputs) {
        return sl_status_create(SL_CODE_SYSTEM, "out of memory");
    }
    sl_input input = {.name = info->inputs[0].name, .value = value};
    sl_status status = sl_model_run(model, &input, 1, outputs, NULL);
    for (size_t i = 0; !status && i < info->output_count; i++) {
        print_output(info->outputs[i].name, outputs[i]);
        sl_value_release(outputs[i]);
    }
    free(outputs);
    return status;
}

int main(int count, char **arguments) {
    if (count != 3) {
        (void)fprintf(stderr, "usage: run_model MODEL INPUT\n");
        return 2;
    }
    sl_runtime_options options = {.size = sizeof options, .memory = (size_t)64 << 20};
    sl_runtime *runtime = NULL;
    sl_model *model = NULL;
    sl_value *input = NULL;

    sl_status status = sl_runtime_create(&options, &runtime);
    if (!status) {
        status = sl_model_load(runtime, arguments[1], NULL, &model);
    }
    if (!status) {
        status = sl_value_read(arguments[2], &input);
    }
    if (!status) {
        status = run(model, input);
    }

    /* Releasing NULL does nothing. */
    sl_value_release(input);
    sl_model_release(model);
    sl_runtime_release(runtime);
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        sl_status_release(status);
        return 1;
    }
    return 0;
}
