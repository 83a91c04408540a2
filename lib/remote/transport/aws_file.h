/* The config and credentials files of the AWS tools. */
#ifndef TSR_REMOTE_TRANSPORT_AWS_FILE_H
#define TSR_REMOTE_TRANSPORT_AWS_FILE_H

#include <stdio.h>

#include "base/table.h"

/* Adds to `settings` those of the section [KIND NAME], or of [NAME] if `kind` is NULL. A later value replaces an
 * earlier one. One that is nested, as endpoint_url under s3, is called "s3.endpoint_url". Returns TSR_ERR_FORMAT for a
 * malformed line, which is not quoted. */
tsr_status tsr_aws_parse_section(FILE *file, const char *path, const char *kind, const char *name, tsr_table *settings,
                                 tsr_error *err);

/* The same from a path. Like the AWS tools, it takes NULL and a file that cannot be opened for empty. */
tsr_status tsr_aws_read_section(const char *path, const char *kind, const char *name, tsr_table *settings,
                                tsr_error *err);

/* NULL if it is absent or empty. */
const char *tsr_aws_setting(const tsr_table *settings, const char *key);

#endif
