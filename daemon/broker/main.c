/* kperfd's start: options, the socket and the opener. The process then becomes the worker. */
#include "daemon/broker/kernel_features.h"
#include "daemon/broker/opener.h"
#include "daemon/broker/program.h"
#include "daemon/broker/socket.h"
#include "daemon/ipc/log.h"
#include "daemon/ipc/privileges.h"
#include "daemon/worker/policy/policy.h"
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
    /* The helpers inherit the mask, so a signal to the whole group reaches only the server. */
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGHUP);
    sigprocmask(SIG_BLOCK, &handled, NULL);
}

/* Leaves all that the service manager passed for the worker to inherit. -1 without a socket. */
static int activated_socket(void) {
    int count = sd_listen_fds(false);
    int found = -1;

    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++)
        if (fcntl(fd, F_SETFD, 0) == 0 && found < 0 &&
            sd_is_socket(fd, AF_UNIX, SOCK_STREAM, 1) > 0)
            found = fd;
    return found;
}

static int find_program(const char *name, struct error *error) {
    int fd = program_open(name);

    if (fd < 0)
        error_set(error, ERROR_FAILED, "It is a part of kperfd: install that again.",
                  "Could not open " KPERF_LIBEXEC "/%s: %s.", name, strerror(-fd));
    return fd;
}

/* daemon/worker/main.c has the meaning of the arguments. */
static int exec_worker(int program, const struct daemon_options *options, int listener,
                       int opener) {
    char listener_text[16];
    char opener_text[16];

    snprintf(listener_text, sizeof(listener_text), "%d", listener);
    snprintf(opener_text, sizeof(opener_text), "%d", opener);
    return program_exec(program, (const char *[]){"kperfd-worker", listener_text, opener_text,
                                                  options->policy_path, NULL});
}

/* Returns only a failure. */
static int start(const struct daemon_options *options, struct error *error) {
    int listener = activated_socket();
    const char *own_socket = listener < 0 ? options->socket_path : NULL;
    uint64_t for_removal = own_socket ? CAP_BIT(CAP_DAC_OVERRIDE) : 0;
    struct account account;
    int worker = find_program("kperfd-worker", error);

    if (worker < 0)
        return worker;
    if (options->check_only)
        return exec_worker(worker, options, -1, -1);

    int symbolizer = find_program("kperfd-symbolizer", error);
    int r = symbolizer < 0 ? symbolizer : account_choose(&account);

    if (r == 0 && own_socket)
        r = socket_bind(&listener, own_socket, account.uid, error);
    if (r < 0)
        return r;
    r = account_enter(account, SERVER_CAPABILITIES | OPENER_CAPABILITIES | for_removal);
    if (r < 0)
        return error_set(error, ERROR_FAILED,
                         "Give the daemon CAP_SETUID and CAP_SETGID, or start it as another user.",
                         "Could not give up root for uid %u: %s.", account.uid, strerror(-r));

    int opener = opener_start(own_socket, symbolizer);

    if (opener < 0)
        return error_from_errno(error, opener, "start the opener");
    r = capabilities_keep_across_exec(SERVER_CAPABILITIES);
    if (r < 0)
        return r;
    if (fcntl(listener, F_SETFD, 0) < 0 || fcntl(opener, F_SETFD, 0) < 0)
        return negative_errno();
    return exec_worker(worker, options, listener, opener);
}

int main(int argc, char **argv) {
    struct daemon_options options = {.socket_path = PROTO_DEFAULT_SOCKET};
    int status = options_parse(&options, argc, argv);
    struct error error = {0};

    if (status >= 0)
        return status;
    process_prepare();
    log_choose_sink();
    if (options.check_only || kernel_features_check(&error) == 0)
        error_from_errno(&error, start(&options, &error), "start");
    log_message(LOG_ERR, "%s %s", error.cause, error.remedy);
    return EXIT_FAILURE;
}
