#include "client/kperfctl/verbs/verbs.h"

int verb_trace(struct run *run) {
    if (!run->options.traces)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Give --syscalls, --function NAME or --usdt PROVIDER:NAME.",
                         "trace needs to know which calls to time.");
    return verb_record(run);
}
