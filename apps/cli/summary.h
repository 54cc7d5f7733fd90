/* Describes a tensor in a few words and numbers. */
#ifndef SLUICE_CLI_SUMMARY_H
#define SLUICE_CLI_SUMMARY_H

#include "json.h"
#include "sluice/value.h"

/* Such as "float32 [1,1000]". */
void print_type(const sl_value *value);

/* Two indented lines: the first elements, then the range and the mean. */
void print_elements(const sl_value *value);

/* The same as members of an open object. */
void json_type(json *writer, const sl_value *value);
void json_elements(json *writer, const sl_value *value);

#endif
