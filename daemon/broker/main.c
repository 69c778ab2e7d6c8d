/* The broker's start and end: options, the socket, the giving up of root, and the event loop. */
#include "daemon/broker/account.h"
#include "daemon/broker/kernel_features.h"
#include "daemon/broker/listener.h"
#include "daemon/broker/requests.h"
#include "daemon/broker/restore.h"
#include "daemon/broker/sessions.h"
#include "daemon/broker/socket.h"
#include "daemon/broker/stale_probes.h"
#include "daemon/broker/workers.h"
#include "daemon/ipc/privileges.h"
#include "lib/base/clock.h"
#include "proto/bounds.h"

#include <fcntl.h>
#include <getopt.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <systemd/sd-daemon.h>

#define EXIT_USAGE 2
/* For a worker's connections, and all that is not a session's. */
#define FD_RESERVE_MAX 2048
#define RESTORE_WAIT_NS (10 * NS_PER_S)

struct daemon_options {
    const char *socket_path;
    const char *policy_path;
    bool check_only;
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
static int options_parse(struct daemon_options *options, int argc, char **argv) {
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
    (void)signal(SIGCHLD, SIG_DFL);
    /* Children inherit the mask, so a signal to the whole group reaches only the broker. */
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGHUP);
    sigaddset(&handled, SIGCHLD);
    sigprocmask(SIG_BLOCK, &handled, NULL);
}

/* What the service manager passed: a socket, and what an earlier broker left in its store. */
struct passed_fds {
    char **names;
    int count;
};

static void passed_fds_deinit(struct passed_fds *passed) {
    for (int i = 0; i < passed->count; i++)
        free(passed->names[i]);
    free(passed->names);
}

static int passed_socket(const struct passed_fds *passed) {
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + passed->count; fd++)
        if (sd_is_socket(fd, AF_UNIX, SOCK_STREAM, 1) > 0)
            return fd;
    return -1;
}

static int find_programs(struct broker *broker, struct error *error) {
    struct program *programs[] = {&broker->worker_program, &broker->opener_program,
                                  &broker->symbolizer_program};

    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        int r = program_open(programs[i]);

        if (r < 0)
            return error_set(error, ERROR_FAILED, "It is a part of kperfd: install that again.",
                             "Could not open " KPERF_LIBEXEC "/%s: %s.", programs[i]->name,
                             strerror(-r));
    }
    return 0;
}

static int find_limits(struct broker *broker) {
    struct perf_event_attr attr = {.size = sizeof(attr),
                                   .type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .disabled = 1};
    struct rlimit files;
    struct rlimit locked;

    if (getrlimit(RLIMIT_NOFILE, &files) < 0 || getrlimit(RLIMIT_MEMLOCK, &locked) < 0)
        return negative_errno();
    broker->fd_limit = files.rlim_cur - MIN(files.rlim_cur / 4, FD_RESERVE_MAX);
    /* kernel.perf_event_mlock_kb allows each user another 516 KiB a CPU, by default. */
    broker->lockable_bytes =
        capabilities_permitted() & CAP_BIT(CAP_IPC_LOCK)
            ? UINT64_MAX
            : MAX(locked.rlim_cur, 516 * KIB * (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));

    CLEANUP(closep) int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

    broker->user_only = fd < 0 && (errno == EACCES || errno == EPERM);
    if (broker->user_only)
        log_message(
            LOG_NOTICE,
            "Running without privileges: only what the kernel allows this user can be observed.");
    return 0;
}

static int on_stop(sd_event_source *source, const struct signalfd_siginfo *info, void *context) {
    struct listener *listener = context;

    sd_notify(false, "STOPPING=1");
    listener_deinit(listener);
    workers_stop(listener->broker);
    return 0;
}

static int start_loop(struct listener *listener) {
    struct broker *broker = listener->broker;
    int r = sd_event_new(&broker->event);

    if (r < 0)
        return r;
    if ((r = sd_event_add_signal(broker->event, NULL, SIGTERM, on_stop, listener)) < 0 ||
        (r = sd_event_add_signal(broker->event, NULL, SIGINT, on_stop, listener)) < 0 ||
        (r = sd_event_set_watchdog(broker->event, true)) < 0 || (r = workers_init(broker)) < 0 ||
        (r = reload_init(listener->reload)) < 0)
        return r;
    return listener_start(listener);
}

/* `own_socket` is the path to bind, unless the service manager passed a socket. */
static int confine(struct listener *listener, const char *own_socket, struct error *error) {
    uint64_t for_children = WORKER_CAPABILITIES | OPENER_CAPABILITIES;
    struct account account;
    int r = account_choose(&account);

    if (r < 0)
        return r;
    r = own_socket ? socket_bind(&listener->fd, own_socket, account.uid, error) : 0;
    if (r < 0)
        return r;
    /* The extra one is for removing the socket. */
    r = account_enter(account, for_children | (own_socket ? CAP_BIT(CAP_DAC_OVERRIDE) : 0),
                      for_children);
    if (r < 0)
        return error_set(error, ERROR_FAILED,
                         "Give the daemon CAP_SETUID and CAP_SETGID, or start it as another user.",
                         "Could not give up root for uid %u: %s.", account.uid, strerror(-r));
    r = sandbox_enter(SANDBOX_BROKER);
    return r < 0 ? error_from_errno(error, r, "confine the broker") : 0;
}

static int serve(struct listener *listener, const char *socket_path, struct error *error) {
    struct broker *broker = listener->broker;
    CLEANUP(passed_fds_deinit) struct passed_fds passed = {0};

    passed.count = sd_listen_fds_with_names(true, &passed.names);
    listener->fd = passed_socket(&passed);
    broker->uprobe_events = uprobe_events_open();

    const char *own_socket = listener->fd < 0 ? socket_path : NULL;
    int r;

    if ((r = kernel_features_check(error)) < 0 || (r = find_programs(broker, error)) < 0 ||
        (r = confine(listener, own_socket, error)) < 0 || (r = find_limits(broker)) < 0 ||
        (r = start_loop(listener)) < 0)
        return error_from_errno(error, r, "start");
    broker_restore(broker, passed.names, passed.count);
    stale_probes_remove_soon(broker->uprobe_events);
    log_message(LOG_INFO, "Listening on %s.", own_socket ?: "the service manager's socket");

    /* A restart is over once sampling has resumed. Clients are served meanwhile. */
    uint64_t ready_by = clock_now_ns() + RESTORE_WAIT_NS;

    while (r >= 0 && (!broker->stopping || workers_are_running(broker))) {
        if (ready_by && (!sessions_are_restoring(broker) || clock_now_ns() > ready_by)) {
            sd_notify(false, "READY=1");
            ready_by = 0;
        }
        r = sd_event_run(broker->event, UINT64_MAX);
        if (r == -ENOMEM || r == -EINTR) {
            clock_sleep_ns(10 * NS_PER_MS);
            r = 0;
        }
    }
    if (own_socket)
        unlink(own_socket);
    stale_probes_remove(broker->uprobe_events);
    return r < 0 ? error_from_errno(error, r, "run the event loop") : 0;
}

int main(int argc, char **argv) {
    /* Static, as a thread that a name service holds up may still use them at the exit. */
    static struct broker broker = {
        .worker_program = {.name = "kperfd-worker", .capabilities = WORKER_CAPABILITIES},
        .opener_program = {.name = "kperfd-opener", .capabilities = OPENER_CAPABILITIES},
        .symbolizer_program = {.name = "kperfd-symbolizer"},
        .on_request = requests_on_readable,
    };
    static struct reload reload = {.broker = &broker};
    struct daemon_options options = {.socket_path = PROTO_DEFAULT_SOCKET};
    struct listener listener = {.fd = -1, .broker = &broker, .reload = &reload};
    struct error error = {0};
    int status = options_parse(&options, argc, argv);

    if (status >= 0)
        return status;
    reload.path = options.policy_path ?: POLICY_DEFAULT_PATH;
    reload.required = options.policy_path != NULL;
    process_prepare();
    log_choose_sink();

    int r = reload_load(&reload, &broker.policy, &error);

    if (r == 0 && options.check_only)
        printf("%s: %s\n", reload.path,
               access(reload.path, F_OK) == 0 ? "the policy is valid."
                                              : "absent, so everyone has 'own'.");
    else if (r == 0)
        r = serve(&listener, options.socket_path, &error);
    if (r < 0)
        log_message(LOG_ERR, "%s %s", error.cause, error.remedy);
    listener_deinit(&listener);
    workers_deinit(&broker);
    return r < 0 || broker.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
