/* A weight as a storage, whose way back is "read" or "read and pack". */
#ifndef SL_PLAN_WEIGHTS_RECIPE_H
#define SL_PLAN_WEIGHTS_RECIPE_H

#include "memory/storage.h"
#include "ops/op.h"

typedef struct sl_recipe {
    sl_storage storage;
    const sl_constant *constant;
    uint32_t version; /* the constant's, when this was made */

    /* Set only if it is packed. A unit is then one panel, and a layer is a group of its rows. */
    const sl_kernels *kernels;
    sl_packing packing;
    int64_t offset; /* of the view in the constant, in elements */
    sl_tensor packed;
} sl_recipe;

/* Every storage that a plan names is one. */
static inline const sl_recipe *sl_recipe_of(const sl_storage *storage) {
    return (const sl_recipe *)storage;
}

/* The whole constant, row-major. */
void sl_recipe_plain(sl_recipe *recipe, const sl_constant *constant);

/* A view of the constant, in panels. False if the view is too scattered to read a piece at a time.
 * The recipe's own packing has a 16-bit format if the constant can stay in one. */
bool sl_recipe_packed(sl_recipe *recipe, const sl_constant *constant, int64_t offset,
                      const sl_packing *packing, const sl_kernels *kernels);

bool sl_recipes_equal(const sl_recipe *a, const sl_recipe *b);

#endif
