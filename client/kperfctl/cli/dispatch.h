/* From argv to an exit status: finds the verb, parses its flags, runs it, reports failure. */
#pragma once

#include "client/kperfctl/cli/run.h"

/* `serve` runs that verb: the exporter in kperfctl-serve, and an exec of it in kperfctl. */
int dispatch(int argc, char **argv, int (*serve)(struct run *run));
