#include "kperfctl/cli/dispatch.h"

int main(int argc, char **argv) {
    return dispatch(argc, argv, NULL);
}
