/* From argv to an exit status: finds the verb, parses its flags, runs it and reports its failure.
 */
#pragma once

#include "client/kperfctl/cli/run.h"

/* `serve` is the verb's code: the exporter itself in its own program, and elsewhere a way there. */
int dispatch(int argc, char **argv, int (*serve)(struct run *run));
