/*
 * kperfctl-serve: the HTTP side of `kperfctl serve`. It is a program of its own because loading
 * libmicrohttpd, and the TLS library behind it, would slow every other verb down.
 */
#include "client/exporter/exporter.h"
#include "client/kperfctl/cli/dispatch.h"
#include "client/kperfctl/cli/signals.h"
#include "lib/base/clock.h"
#include "lib/base/parse.h"

#include <microhttpd.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>

#define DEFAULT_HOST "127.0.0.1"
#define DEFAULT_PORT "9464"
#define CONNECTIONS_MAX 64U
#define IDLE_SECONDS 30U
#define PROFILE_SECONDS 30
#define PROFILE_SECONDS_MAX 300

#define TYPE_TEXT "text/plain; charset=utf-8"

struct http_reply {
    struct MHD_Connection *connection;
    unsigned status;
    const char *type;
    struct output body;
    struct error error;
};

static int page_index(struct exporter *exporter, struct http_reply *reply) {
    buffer_printf(&reply->body.buffer, "kperfctl " KPERF_VERSION "\n\n/metrics\n%s",
                  exporter->run->options.profiles ? "/debug/pprof/profile?seconds=N\n" : "");
    return 0;
}

static int page_metrics(struct exporter *exporter, struct http_reply *reply) {
    reply->type = "text/plain; version=0.0.4; charset=utf-8";
    return exporter_metrics(exporter, &reply->body, &reply->error);
}

static int page_profile(struct exporter *exporter, struct http_reply *reply) {
    const char *asked =
        MHD_lookup_connection_value(reply->connection, MHD_GET_ARGUMENT_KIND, "seconds");
    int64_t seconds = PROFILE_SECONDS;

    if (!exporter->run->options.profiles) {
        reply->status = MHD_HTTP_FORBIDDEN;
        return error_set(&reply->error, ERROR_PERMISSION_DENIED,
                         "Start 'kperfctl serve' with --profiles to offer them.",
                         "Profiles are off.");
    }
    if (asked && parse_int(asked, 1, PROFILE_SECONDS_MAX, &seconds) < 0) {
        reply->status = MHD_HTTP_BAD_REQUEST;
        return error_set(&reply->error, ERROR_INVALID_ARGUMENT, "Ask for ?seconds=30, say.",
                         "'seconds' is a whole number from 1 to %d.", PROFILE_SECONDS_MAX);
    }
    reply->type = "application/octet-stream";
    return exporter_profile(exporter, (uint64_t)seconds * NS_PER_S, &reply->body, &reply->error);
}

static int route(struct exporter *exporter, const char *method, const char *path,
                 struct http_reply *reply) {
    static const struct {
        const char *path;
        int (*write)(struct exporter *, struct http_reply *);
    } pages[] = {
        {"/", page_index}, {"/metrics", page_metrics}, {"/debug/pprof/profile", page_profile}};

    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        reply->status = MHD_HTTP_METHOD_NOT_ALLOWED;
        return error_set(&reply->error, ERROR_INVALID_ARGUMENT, "Use GET.",
                         "Pages can only be read.");
    }
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        if (strcmp(path, pages[i].path) == 0)
            return pages[i].write(exporter, reply);
    reply->status = MHD_HTTP_NOT_FOUND;
    return error_set(&reply->error, ERROR_INVALID_ARGUMENT, "The page / lists them.",
                     "There is no such page.");
}

static enum MHD_Result on_request(void *exporter, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_size, void **request) {
    struct http_reply reply = {.connection = connection,
                               .status = MHD_HTTP_OK,
                               .type = TYPE_TEXT,
                               .body = OUTPUT_IN_MEMORY};
    int r = route(exporter, method, path, &reply);

    if (r < 0) {
        error_from_errno(&reply.error, r, "answer");
        reply.status = reply.status == MHD_HTTP_OK ? MHD_HTTP_SERVICE_UNAVAILABLE : reply.status;
        reply.type = TYPE_TEXT;
        buffer_clear(&reply.body.buffer);
        buffer_printf(&reply.body.buffer, "%s\n%s\n", reply.error.cause, reply.error.remedy);
    }

    struct MHD_Response *response = MHD_create_response_from_buffer(
        reply.body.buffer.size, reply.body.buffer.data, MHD_RESPMEM_MUST_COPY);

    output_deinit(&reply.body);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply.type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");

    enum MHD_Result result = MHD_queue_response(connection, reply.status, response);

    MHD_destroy_response(response);
    return result;
}

/* "PORT" and ":PORT" stay on loopback: listening more widely takes an address. */
static int resolve(const char *text, struct addrinfo **address, struct error *error) {
    static const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                          .ai_socktype = SOCK_STREAM};
    const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : text;
    size_t length = colon ? (size_t)(colon - text) : 0;
    bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    CLEANUP(freep) char *host = bracketed ? strndup(text + 1, length - 2) : strndup(text, length);
    int64_t number;

    if (!host)
        return -ENOMEM;
    if (parse_int(port, 0, UINT16_MAX, &number) < 0 ||
        getaddrinfo(!*host || strcmp(host, "localhost") == 0 ? DEFAULT_HOST : host, port, &hints,
                    address) != 0)
        return error_set(
            error, ERROR_INVALID_ARGUMENT,
            "Give a port, or a numeric address and a port, as 0.0.0.0:9464 or [::1]:9464.",
            "'%s' is not a value for --listen.", text);
    return 0;
}

DEFINE_CLEANUP(struct addrinfo, freeaddrinfo)

static int open_listener(const char *text, struct error *error) {
    CLEANUP(freeaddrinfop) struct addrinfo *address = NULL;
    int on = 1, r = resolve(text, &address, error);

    if (r < 0 || !address)
        return r < 0 ? r : -EINVAL;

    CLEANUP(closep)
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_set(error, ERROR_FAILED, "Choose another address or port with --listen.",
                         "Could not listen on %s: %s.", text, strerror(errno));
    return TAKE_FD(fd);
}

static void print_address(int listener) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof(address);
    char host[NI_MAXHOST], port[NI_MAXSERV];

    if (getsockname(listener, (struct sockaddr *)&address, &size) == 0 &&
        getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) == 0)
        printf(address.ss_family == AF_INET6 ? "Serving http://[%s]:%s/metrics\n"
                                             : "Serving http://%s:%s/metrics\n",
               host, port);
    fflush(stdout);
}

static int serve(struct run *run) {
    CLEANUP(exporter_deinit) struct exporter exporter;

    exporter_init(&exporter, run);
    if (run->options.sampling && !run->options.profiles)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Add --profiles, or leave those flags out.",
                         "The sampling flags are for profiles, which are off.");

    CLEANUP(closep) int listener = open_listener(run->options.listen ?: DEFAULT_PORT, &run->error);
    int r = listener < 0 ? listener : signals_catch();

    if (r < 0)
        return r;
    r = exporter_start(&exporter);
    if (r < 0)
        return r;
    signal(SIGPIPE, SIG_IGN);

    struct MHD_Daemon *server = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, &exporter, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT,
        CONNECTIONS_MAX, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);

    if (!server)
        return error_from_errno(&run->error, negative_errno(), "start the HTTP server");
    print_address(TAKE_FD(listener));
    while (!signals_stop_request())
        signals_wait(-1, -1, NO_DEADLINE);
    MHD_stop_daemon(server);
    return 0;
}

int main(int argc, char **argv) {
    return dispatch(argc, argv, serve);
}
