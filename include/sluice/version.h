/* Which release of Sluice this is. */
#ifndef SLUICE_VERSION_H
#define SLUICE_VERSION_H

#include "sluice/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Of these headers. A program works with any library of the same major version that is not older.
 */
#define SL_VERSION_MAJOR 1
#define SL_VERSION_MINOR 0
#define SL_VERSION_PATCH 0

/* Of the library in use, as "MAJOR.MINOR.PATCH". Static. */
SL_API const char *sl_version(void);

#ifdef __cplusplus
}
#endif
#endif
