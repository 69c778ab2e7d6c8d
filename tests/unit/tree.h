/* Generated sysfs and tracefs trees, for machines that we do not have. */
#pragma once

#include "lib/base/macro.h"

/* An empty tree, which is removed when the test ends. The rest acts on the newest one. */
const char *tree_new(void);
/* Writes one line to a file, making its folders. */
void tree_write(const char *text, const char *path, ...) PRINTF_LIKE(2, 3);
void tree_remove(const char *path);
/* Adds a PMU. `files` is lines of "PATH TEXT". */
void tree_add_pmu(const char *name, unsigned type, const char *files);
/* Numbered as on x86: every core's first thread, then every core's second. One node a die. */
void tree_add_cpus(int sockets, int dies, int cores, int threads);
/* Why the capture of a real two-socket Xeon cannot be had, or NULL. For add_test_unless. */
const char *tree_xeon_missing(void);
/* Makes the tree that Xeon. */
void tree_add_xeon(void);
