/* The inside of a module. Immutable once loaded. */
#ifndef SL_TRAIN_MODULE_MODULE_H
#define SL_TRAIN_MODULE_MODULE_H

#include "graph/pass.h"
#include "sluice/module.h"

typedef enum sl_role {
    SL_ROLE_CONSTANT,
    SL_ROLE_PARAMETER,
    SL_ROLE_STATISTIC
} sl_role;

/* An initializer of the outermost graph, as it will be saved. */
typedef struct sl_initializer {
    sl_id id;
    const sl_constant *constant;
    sl_role role;

    /* One that the file lacks is a copy of another. It takes the place of the Identity that has its
     * name; or, if there is a `reader`, of that input of the node with that first output. */
    bool is_copy;
    const char *reader;
    size_t input;
} sl_initializer;

typedef struct sl_step_spec {
    const sl_attribute_spec *attributes; /* then "training_mode", for a BatchNormalization */
    size_t attribute_count;
    sl_id ratio; /* of a Dropout; SL_NO_ID for the default */
} sl_step_spec;

struct sl_module {
    sl_channel *channel; /* referenced */
    sl_graph *graph;     /* its arena holds the module too */
    sl_module_info info;

    SL_LIST(sl_initializer) initializers;
    sl_step_spec *steps; /* for each node */
    size_t widest;       /* the most inputs or outputs that one has */

    /* For each value. */
    sl_handle *handles;     /* of constants and initializers; 0 for the rest */
    unsigned char *roles;   /* an sl_role */
    uint32_t *last_readers; /* a node's index; UINT32_MAX for an output */
};

enum {
    SL_NORM_MEAN = 3, /* BatchNormalization's inputs */
    SL_NORM_VARIANCE = 4,
    SL_NORM_OPSET = 15,
    SL_DROPOUT_OPSET = 13
};

/* What the steps of loading share. */
typedef struct sl_loader {
    sl_module *module;
    sl_pass pass;
    bool trainable;

    /* For each value that the file's outermost graph names, its producer there. In `scratch`. */
    const sl_node **written;
    size_t written_count;
} sl_loader;

/* Reads the file, and makes all of a module but its handles. It uses the channel only to find
 * users' operators, and needs no lock. */
sl_status sl_module_prepare(sl_channel *channel, const char *path, bool trainable,
                            sl_module **module);

/* Gives merged initializers copies of their own, and marks the running statistics. */
sl_status sl_module_separate(sl_loader *loader);

/* Marks the parameters among the other initializers. */
sl_status sl_module_choose_parameters(sl_loader *loader);

/* The last step, once the nodes are final. */
sl_status sl_module_make_tables(sl_loader *loader);

/* The distinct values of a constant, as far as the third. */
typedef struct sl_census {
    size_t count;
    double values[3];
} sl_census;

sl_status sl_take_census(const sl_constant *constant, sl_census *census);

#endif
