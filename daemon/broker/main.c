/* kperfd's start: options, the socket, the opener, and the giving up of privileges. */
#include "daemon/ipc/privileges.h"
#include "daemon/ipc/sandbox.h"
#include "daemon/worker/opener_client.h"
#include "daemon/worker/server.h"
#include "proto/bounds.h"

#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#define EXIT_USAGE 2

struct options {
    const char *socket_path;
    const char *policy_path;
    bool check_only;
};

/* What the service manager passed: a socket, and what an earlier server left in its store. */
struct inheritance {
    char **names;
    int count;
};

static const char usage[] =
    "Usage: kperfd [--socket PATH] [--config FILE]\n"
    "       kperfd --check-config [--config] [FILE]\n"
    "\n"
    "Serves perf_event counting and sampling to unprivileged clients, in the foreground.\n"
    "\n"
    "  --socket PATH   where to listen (" PROTO_DEFAULT_SOCKET ")\n"
    "  --config FILE   the policy (" POLICY_DEFAULT_PATH "); SIGHUP reloads it\n"
    "  --check-config  check the policy, and exit\n"
    "  --version\n"
    "  --help\n";

/* -1 to go on, or an exit status. */
static int options_parse(struct options *options, int argc, char **argv) {
    static const struct option known[] = {
        {"socket", required_argument, NULL, 's'}, {"config", required_argument, NULL, 'c'},
        {"check-config", no_argument, NULL, 'k'}, {"version", no_argument, NULL, 'V'},
        {"help", no_argument, NULL, 'h'},         {0},
    };

    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (option) {
        case 's':
            options->socket_path = optarg;
            break;
        case 'c':
            options->policy_path = optarg;
            break;
        case 'k':
            options->check_only = true;
            break;
        case 'V':
            puts("kperfd " KPERF_VERSION);
            return EXIT_SUCCESS;
        default:
            fputs(usage, option == 'h' ? stdout : stderr);
            return option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
        }
    }
    if (options->check_only && !options->policy_path && optind < argc)
        options->policy_path = argv[optind++];
    if (optind == argc)
        return -1;
    fprintf(stderr, "kperfd: unexpected argument '%s'\n%s", argv[optind], usage);
    return EXIT_USAGE;
}

static void inheritance_deinit(struct inheritance *inheritance) {
    for (int i = 0; i < inheritance->count; i++)
        free(inheritance->names[i]);
    free(inheritance->names);
}

static int inherited_socket(const struct inheritance *inheritance) {
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + inheritance->count; fd++)
        if (sd_is_socket(fd, AF_UNIX, SOCK_STREAM, 1) > 0)
            return fd;
    return -1;
}

static void process_prepare(void) {
    struct rlimit files;
    sigset_t handled;

    /* A client's socket must never become standard error. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            _exit(EXIT_FAILURE);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    (void)signal(SIGPIPE, SIG_IGN);
    /* The helpers inherit the mask, so a signal to the whole group reaches only the server. */
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGHUP);
    sigprocmask(SIG_BLOCK, &handled, NULL);
}

static uint64_t lockable_bytes(void) {
    struct rlimit locked;

    if (capability_held(CAP_IPC_LOCK) || getrlimit(RLIMIT_MEMLOCK, &locked) < 0)
        return UINT64_MAX;
    /* The kernel allows each user another 516 KiB a CPU, unless the administrator says otherwise.
     */
    return MAX(locked.rlim_cur, 516 * KIB * (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));
}

/* Returns the fd that hangs up if the opener dies. */
static int processes_separate(struct account account, const char *socket_to_remove,
                              struct error *error) {
    uint64_t for_removal = socket_to_remove ? CAP_BIT(CAP_DAC_OVERRIDE) : 0;
    int r = account_enter(account, SERVER_CAPABILITIES | OPENER_CAPABILITIES | for_removal);

    if (r < 0)
        return error_set(error, ERROR_FAILED,
                         "Give the daemon CAP_SETUID and CAP_SETGID, or start it as another user.",
                         "Could not give up root for uid %u: %s.", account.uid,
                         strerrordesc_np(-r));

    int opener_fd = opener_start(socket_to_remove);

    if (opener_fd < 0)
        return error_from_errno(error, opener_fd, "start the opener");
    r = capabilities_limit(SERVER_CAPABILITIES) ?: sandbox_enter(SANDBOX_SERVER);
    return r < 0 ? error_from_errno(error, r, "confine the server") : opener_fd;
}

static int start(struct server *server, const char *socket_path, struct error *error) {
    CLEANUP(inheritance_deinit) struct inheritance inheritance = {0};
    struct account account;
    int r = account_choose(&account);

    inheritance.count = sd_listen_fds_with_names(true, &inheritance.names);
    server->listener.fd = inherited_socket(&inheritance);

    bool activated = server->listener.fd >= 0;

    if (r == 0 && !activated)
        r = listener_bind(&server->listener, socket_path, account.uid, error);
    if (r == 0)
        r = processes_separate(account, activated ? NULL : socket_path, error);
    if (r >= 0)
        r = server_init(server, r);
    if (r < 0)
        return error_from_errno(error, r, "start");
    registry_restore(&server->registry, inheritance.names, MAX(inheritance.count, 0));
    log_message(LOG_INFO, "Listening on %s.",
                activated ? "the service manager's socket" : socket_path);
    return 0;
}

int main(int argc, char **argv) {
    struct options options = {.socket_path = PROTO_DEFAULT_SOCKET};
    int status = options_parse(&options, argc, argv);
    struct error error = {0};

    if (status >= 0)
        return status;

    struct server server = {
        .jobs = JOBS_NONE,
        .listener = LISTENER_NONE,
        .registry = REGISTRY_NONE,
        .policy_path = options.policy_path ?: POLICY_DEFAULT_PATH,
        .policy_required = options.policy_path != NULL,
        .lockable_bytes = lockable_bytes(),
        .warm_fd = -1,
    };

    process_prepare();
    log_choose_sink();
    if (server_load_policy(&server, &server.policy, &error) < 0 ||
        (!options.check_only && start(&server, options.socket_path, &error) < 0)) {
        log_message(LOG_ERR, "%s %s", error.cause, error.remedy);
        status = EXIT_FAILURE;
    } else if (options.check_only) {
        printf("%s: %s\n", server.policy_path,
               access(server.policy_path, F_OK) == 0 ? "the policy is valid."
                                                     : "absent, so everyone has 'own'.");
        status = EXIT_SUCCESS;
    } else {
        status = server_run(&server);
    }
    server_deinit(&server);
    opener_stop();
    return status;
}
