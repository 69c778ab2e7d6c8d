/*
 * kperfd-worker LISTENER OPENER [POLICY], which kperfd execs with the fds of the listening socket
 * and of the opener. With -1 for those it only checks the policy.
 */
#include "daemon/ipc/privileges.h"
#include "daemon/ipc/sandbox.h"
#include "daemon/worker/opener_client.h"
#include "daemon/worker/server.h"
#include "daemon/worker/session/restore.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

static int confine(void) {
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "kperfd") < 0)
        return negative_errno();
    return capabilities_limit(SERVER_CAPABILITIES) ?: sandbox_enter(SANDBOX_SERVER);
}

static int start(struct server *server, int opener_fd, struct error *error) {
    struct sockaddr_un address = {0};
    char **names = NULL;
    int r = confine();

    if (r < 0)
        return error_from_errno(error, r, "confine the worker");
    r = opener_connect(opener_fd);
    if (r < 0)
        return error_from_errno(error, r, "start the opener");
    r = server_init(server, opener_fd, error);
    if (r < 0)
        return error_from_errno(error, r, "start");

    int count = sd_listen_fds_with_names(true, &names);

    sessions_restore(&server->service.maintenance, &server->service.users, names, count);
    while (count > 0)
        free(names[--count]);
    free(names);
    getsockname(server->listener.fd, (struct sockaddr *)&address,
                &(socklen_t){sizeof(address) - 1});
    log_message(LOG_INFO, "Listening on %s.", address.sun_path);
    return 0;
}

static int check_policy(struct server *server, struct error *error) {
    struct policy *policy = NULL;
    int r = server_load_policy(server, &policy, error);

    policy_free(policy);
    if (r == 0)
        printf("%s: %s\n", server->policy_path,
               access(server->policy_path, F_OK) == 0 ? "the policy is valid."
                                                      : "absent, so everyone has 'own'.");
    return r;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("kperfd-worker is started by kperfd.\n", stderr);
        return EXIT_FAILURE;
    }

    struct server server = {
        .service.jobs = JOBS_NONE,
        .listener = LISTENER_NONE,
        .service.registry = REGISTRY_NONE,
        .policy_path = argv[3] ?: POLICY_DEFAULT_PATH,
        .policy_required = argv[3] != NULL,
    };
    struct error error = {0};
    int opener_fd = atoi(argv[2]);
    int status = EXIT_FAILURE;

    server.listener.fd = atoi(argv[1]);
    log_choose_sink();
    if ((opener_fd < 0 ? check_policy(&server, &error) : start(&server, opener_fd, &error)) < 0)
        log_message(LOG_ERR, "%s %s", error.cause, error.remedy);
    else
        status = opener_fd < 0 ? EXIT_SUCCESS : server_run(&server);
    server_deinit(&server);
    opener_stop();
    return status;
}
