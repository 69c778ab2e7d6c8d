/* kperfd-worker, which the broker execs for one user with the fds of daemon/ipc/control.h. */
#include "daemon/ipc/log.h"
#include "daemon/ipc/privileges.h"
#include "daemon/worker/main_loop.h"

#include <string.h>

int main(void) {
    struct notice setup;
    struct main_loop loop;

    process_confine("kperfd-worker", WORKER_CAPABILITIES, SANDBOX_WORKER);

    int r = control_receive_setup(&setup);

    if (r == 0)
        r = main_loop_init(&loop, &setup);
    if (r == 0)
        r = main_loop_run(&loop);
    if (r < 0) {
        /* As if killed: the broker has the detached sessions. */
        log_message(LOG_ERR, "The worker cannot go on: %s.", strerror(-r));
        _exit(EXIT_FAILURE);
    }
    main_loop_deinit(&loop);
    return EXIT_SUCCESS;
}
