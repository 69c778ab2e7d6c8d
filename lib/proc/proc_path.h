/* Where each enum proc_file is, and how it is opened. */
#pragma once

#include "lib/privileged.h"

/* Opens the file with the caller's own privileges. An fd, or a negative errno. */
int proc_path_open(int32_t tid, enum proc_file file);
