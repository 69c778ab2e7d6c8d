/* kperfd-symbolizer MEMORY_LIMIT, which kperfd execs with a socket to the worker as fd 3. */
#include "daemon/symbolizer/serve.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("kperfd-symbolizer is started by kperfd.\n", stderr);
        return EXIT_FAILURE;
    }
    symbolizer_main(3, strtoull(argv[1], NULL, 10));
}
