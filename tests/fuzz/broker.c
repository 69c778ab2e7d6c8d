/*
 * Workers that send any requests, among connections, deaths, pings and restarts. The broker is
 * real but for its children and who its clients are.
 */
#include "daemon/broker/grants.h"
#include "daemon/broker/listener.h"
#include "daemon/broker/quotas.h"
#include "daemon/broker/requests.h"
#include "daemon/broker/restore.h"
#include "daemon/broker/sessions.h"
#include "daemon/broker/workers.h"
#include "daemon/ipc/fdpass.h"
#include "lib/base/arena.h"
#include "lib/base/buffer.h"
#include "lib/base/clock.h"
#include "lib/privileged.h"
#include "tests/fuzz/fuzz.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#define STEPS_MAX 64
#define FIRST_FAKE_PID 0x10000000 /* above any real one */
#define GID_BASE 70000            /* plus the client's index, as its primary group */
#define GID_TRUSTED 0             /* broker.conf gives it more rights */

/* A step is one of these or a request's type, then a byte that says who takes it. */
enum step {
    STEP_CONNECT = 32,
    STEP_EXIT,
    STEP_PING,
    STEP_IDLE,
    STEP_RELOAD,
    STEP_RESTART
};

static const struct client {
    uid_t uid;
    bool confined;
} clients[] = {{0, false}, {1000, false}, {1000, true}, {1001, false}, {0, true}};

struct fake_child {
    bool is_worker, alive, reaped;
    int status;
    size_t client;
    int notices, requests, replies;
};

/* What the workers have been told, kept apart from the broker's own record. */
struct known_session {
    uint32_t id;
    size_t client;
};

static struct broker broker;
static struct listener listener;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_size = sizeof(address);
static int listening_fd;
static struct policy *policies[2];
static ARRAY(struct fake_child) children;
static ARRAY(struct known_session) known;
static uint8_t connecting;
static bool symbolizer_exited;

int __wrap_kill(pid_t pid, int number);
pid_t __wrap_waitpid(pid_t pid, int *status, int options);
int __wrap_dprintf(int fd, const char *format, ...) PRINTF_LIKE(2, 3);

pid_t program_spawn(const struct program *program, const char *argument, const int *fds,
                    size_t fd_count) {
    bool is_worker = program == &broker.worker_program;

    /* It needs a pid that has a pidfd. */
    if (program == &broker.symbolizer_program)
        return getpid();

    struct fake_child child = {is_worker, .alive = true, .notices = dup(fds[0]),
                               .requests = is_worker ? dup(fds[3]) : -1,
                               .replies = is_worker ? dup(fds[4]) : -1};

    REQUIRE(array_push(&children, child) == 0);
    return FIRST_FAKE_PID + (pid_t)children.count - 1;
}

static void child_exit(struct fake_child *child, int status) {
    child->alive = false;
    child->status = status;
    closep(&child->notices);
    closep(&child->requests);
    closep(&child->replies);
}

/* The probes in tracefs are the host's, and our pids are made up. */
void __wrap_stale_probes_remove_soon(int uprobe_events);
void __wrap_stale_probes_remove_soon(int uprobe_events) {
}

int __wrap_kill(pid_t pid, int number) {
    size_t index = (size_t)pid - FIRST_FAKE_PID;

    if (pid == getpid())
        return 0;
    REQUIRE(index < children.count && !children.items[index].reaped);
    child_exit(&children.items[index], number);
    return 0;
}

pid_t __wrap_waitpid(pid_t pid, int *status, int options) {
    ARRAY_FOREACH (child, &children) {
        if (!child->alive && !child->reaped) {
            child->reaped = true;
            *status = child->status;
            return FIRST_FAKE_PID + (pid_t)(child - children.items);
        }
    }
    *status = 0;
    pid = symbolizer_exited ? getpid() : 0;
    symbolizer_exited = false;
    return pid;
}

/* The log. No worker may forge a line in it. */
int __wrap_dprintf(int fd, const char *format, ...) {
    char line[2048];
    va_list arguments;

    va_start(arguments, format);

    int length = vsnprintf(line, sizeof(line), format, arguments);

    va_end(arguments);
    REQUIRE(strcspn(line, "\n\r\033") == (size_t)length - 1);
    return length;
}

int privileged_proc_open(int32_t tid, enum proc_file file) {
    abort();
}

void reload_resolve_names(struct reload *reload) {
}

int peer_read_ids(struct peer_identity *peer, int socket) {
    size_t client = connecting % 8U % COUNT_OF(clients);

    peer->creds.uid = clients[client].uid;
    peer->grant = calloc(1, sizeof(*peer->grant) + 2 * sizeof(gid_t));
    REQUIRE(peer->grant);
    peer->grant->groups[0] = GID_BASE + (gid_t)client;
    peer->grant->groups[1] = GID_TRUSTED;
    peer->grant->group_count = connecting & 8 ? 2 : 1;
    peer->grant->capabilities = connecting >> 6;
    return 0;
}

void peer_identify(struct peer_identity *peer, int socket) {
    struct client_creds *creds = &peer->creds;

    creds->confined = clients[peer->grant->groups[0] - GID_BASE].confined;
    creds->pid_namespace.inode = creds->user_namespace.inode = 1U + creds->confined;
    if (creds->confined) {
        creds->pid_namespace_fd = open("/dev/null", O_RDONLY);
        creds->user_namespace_fd = open("/dev/null", O_RDONLY);
    }
}

void peer_identity_deinit(struct peer_identity *peer) {
    free(TAKE_PTR(peer->grant));
    closep(&peer->creds.pid_namespace_fd);
    closep(&peer->creds.user_namespace_fd);
}

static size_t client_of(const struct client_creds *creds) {
    size_t i = 0;

    while (clients[i].uid != creds->uid || clients[i].confined != creds->confined)
        REQUIRE(++i < COUNT_OF(clients));
    return i;
}

static size_t owner_of(uint32_t id) {
    for (size_t i = known.count; i-- > 0;)
        if (known.items[i].id == id)
            return known.items[i].client;
    abort();
}

static bool may_see(size_t viewer, size_t owner) {
    return viewer == owner || (!clients[viewer].confined &&
                               (!clients[viewer].uid || clients[viewer].uid == clients[owner].uid));
}

static void check_grant(const struct grant_info *grant, size_t client) {
    REQUIRE(grant->groups[0] == GID_BASE + client);
    REQUIRE(!clients[client].uid || grant->group_count == 2 || grant->rights <= RIGHT_OWN);
    REQUIRE(!clients[client].confined || !(grant->rights & RIGHT_ADDRESSES));
}

/* A notice or a reply, and the grant that may follow it. */
struct message {
    _Alignas(uint64_t) uint8_t bytes[1024];
    size_t size;
    int fds[CONTROL_FDS_MAX];
};

static bool message_receive(struct message *message, int socket) {
    message->fds[0] = message->fds[1] = -1;

    ssize_t size = fdpass_receive(socket, message->bytes, sizeof(message->bytes), message->fds,
                                  &(size_t){CONTROL_FDS_MAX}, MSG_DONTWAIT);

    message->size = (size_t)size;
    return size > 0;
}

static void message_deinit(struct message *message) {
    closep(&message->fds[0]);
    closep(&message->fds[1]);
}

static void read_notices(struct fake_child *child) {
    for (struct message in; child->alive && message_receive(&in, child->notices);) {
        const struct notice *notice = (const void *)in.bytes;

        if (notice->type == NOTICE_SETUP)
            child->client = client_of(&notice->setup.creds);
        if (notice->type == NOTICE_GRANT)
            check_grant((const void *)(notice + 1), child->client);
        if (notice->type == NOTICE_CONNECTION)
            REQUIRE(notice->connection.uid == clients[child->client].uid ||
                    (!notice->connection.grant && !notice->connection.uid));
        message_deinit(&in);
    }
}

static void check_success(const struct fake_child *child, const struct control_request *request,
                          const struct message *in) {
    const struct control_reply *reply = (const void *)in->bytes;
    uint32_t snapshot = request->id;

    switch (request->type) {
    case REQUEST_GET_GRANT:
        check_grant((const void *)(reply + 1), child->client);
        break;
    case REQUEST_OPEN_SESSION:
        REQUIRE(array_push(&known, (struct known_session){reply->id, child->client}) == 0);
        break;
    case REQUEST_STORE_BEGIN:
        REQUIRE(send(in->fds[1], &snapshot, sizeof(snapshot), 0) > 0);
        REQUIRE(owner_of(request->id) == child->client);
        break;
    case REQUEST_STORE_COMMIT:
        REQUIRE(owner_of(request->id) == child->client);
        break;
    case REQUEST_NEXT_STORED:
        REQUIRE(recv(in->fds[0], &snapshot, sizeof(snapshot), MSG_PEEK) > 0);
        REQUIRE(snapshot == reply->id && owner_of(reply->id) == child->client);
        break;
    case REQUEST_NEXT_FOREIGN:
        REQUIRE(may_see(child->client, owner_of(reply->id)));
        break;
    case REQUEST_CLOSE_SESSION:
    case REQUEST_FORWARD:
        REQUIRE(may_see(child->client, owner_of(request->id)));
        break;
    default:
        break;
    }
}

static void check_worker(const struct worker *worker) {
    uint64_t connections = 0, sessions = 0;

    ARRAY_FOREACH (grant, &worker->grants) {
        unsigned own = 0;

        ARRAY_FOREACH (session, &broker.sessions)
            own += (*session)->grant == *grant && (*session)->worker == worker;
        REQUIRE(own == (*grant)->sessions);
        check_grant((*grant)->info, client_of(&worker->creds));
        connections += (*grant)->connections;
        sessions += own;
    }
    REQUIRE(worker->used[QUOTA_CONNECTIONS] == connections);
    REQUIRE(worker->used[QUOTA_SESSIONS] == sessions);
    REQUIRE(worker->used[QUOTA_WORKERS] == (worker->process.pid && !worker->stopping));
    REQUIRE(worker->process.pid || (sessions && !connections));
}

static void check_accounts(void) {
    ARRAY_FOREACH (worker, &broker.workers)
        check_worker(*worker);
    ARRAY_FOREACH (user, &broker.users) {
        uint64_t used[QUOTA_COUNT] = {0};
        unsigned workers = 0;

        ARRAY_FOREACH (worker, &broker.workers) {
            if ((*worker)->creds.uid != (*user)->uid)
                continue;
            workers++;
            for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
                used[kind] += (*worker)->used[kind];
        }
        REQUIRE(workers == (*user)->references && memcmp(used, (*user)->used, sizeof(used)) == 0);
    }
    REQUIRE(broker.sessions_by_id.count == broker.sessions.count);
    ARRAY_FOREACH (session, &broker.sessions) {
        REQUIRE(session_find(&broker, (*session)->id) == *session);
        REQUIRE(client_of(&(*session)->worker->creds) == owner_of((*session)->id));
        REQUIRE(session == broker.sessions.items || session[-1]->serial < session[0]->serial);
    }
}

static void settle(void) {
    while (sd_event_run(broker.event, 0) > 0)
        continue;
    ARRAY_FOREACH (child, &children)
        read_notices(child);
}

/* Changes when a session that `client` may not see is closed, or its snapshot is. */
static uint64_t hash_hidden_from(size_t client) {
    uint64_t hash = 0;

    ARRAY_FOREACH (each, &broker.sessions) {
        const struct broker_session *session = *each;
        const int64_t state[] = {session->id, session->stage, session->entry.fd, session->next.fd,
                                 session->previous.fd};

        if (!may_see(client, owner_of(session->id)))
            hash = hash_bytes(hash, state, sizeof(state));
    }
    return hash;
}

/* Counts from the oldest that lives. */
static struct fake_child *child_pick(uint8_t number, bool is_worker) {
    unsigned count = 0, seen = 0;

    ARRAY_FOREACH (child, &children)
        count += child->alive && child->is_worker == is_worker;
    ARRAY_FOREACH (child, &children)
        if (count && child->alive && child->is_worker == is_worker && seen++ == number % count)
            return child;
    return NULL;
}

static void send_request(uint8_t type, uint8_t who, struct cursor *in) {
    struct control_packet packet = {.request = {.type = type, .seq = who}};
    struct control_request *request = &packet.request;
    const struct fake_child *picked = child_pick(who % 16, true);

    request->grant = (uint32_t)cursor_varint(in);
    request->id = (uint32_t)cursor_varint(in);
    request->kind = (uint32_t)cursor_varint(in);
    request->amount = cursor_varint(in);
    if (request->id < known.count)
        request->id = known.items[request->id].id;

    struct cursor text = cursor_section(in);
    size_t size = MIN(text.left, sizeof(packet.text));

    cursor_copy(&text, packet.text, size);
    if (!picked)
        return;

    size_t index = (size_t)(picked - children.items);
    uint64_t hidden = hash_hidden_from(picked->client);

    /* The broker may have closed its end. */
    (void)!write(picked->requests, &packet, sizeof(*request) + size - (who == UINT8_MAX));
    /* It may die with the request still in its pipe, unless the reply has to be acted on. */
    if (who & 0x80 && type != REQUEST_OPEN_SESSION && type != REQUEST_STORE_BEGIN) {
        child_exit(&children.items[index], 0);
        raise(SIGCHLD);
        return;
    }
    settle();

    const struct fake_child *child = &children.items[index];
    struct message answer;
    const struct control_reply *reply = (const void *)answer.bytes;

    if (child->alive && message_receive(&answer, child->replies)) {
        REQUIRE(answer.size >= sizeof(*reply) && reply->type == type && reply->seq == who);
        REQUIRE(reply->result == 0 || (answer.fds[0] < 0 && answer.size == sizeof(*reply)));
        if (reply->result == 0)
            check_success(child, request, &answer);
        message_deinit(&answer);
    }
    REQUIRE(hash_hidden_from(child->client) == hidden);
}

static void broker_start(void) {
    broker = (struct broker){.on_request = requests_on_readable,
                             .policy = policies[0],
                             .fd_limit = 1000,
                             .lockable_bytes = UINT64_MAX};
    listener = (struct listener){.fd = dup(listening_fd), .broker = &broker};
    REQUIRE(sd_event_new(&broker.event) >= 0 && workers_init(&broker) >= 0);
    REQUIRE(listener_start(&listener) >= 0);
}

static void broker_end(void) {
    listener_deinit(&listener);
    workers_deinit(&broker);
    sd_event_unref(broker.event);
    ARRAY_FOREACH (child, &children)
        REQUIRE(!child->alive);
}

/* As the service manager does, with the entries that it was given. */
static void restart(void) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    char *names[1024];
    int count = 0;
    size_t stored = 0;

    ARRAY_FOREACH (session, &broker.sessions) {
        const struct store_entry *entries[] = {&(*session)->entry, &(*session)->previous};

        stored += entries[0]->fd >= 0;
        for (size_t i = 0; i < COUNT_OF(entries) && entries[i]->fd >= 0; i++) {
            int index = dup(entries[i]->fd) - SD_LISTEN_FDS_START;

            REQUIRE(index >= 0 && index < (int)COUNT_OF(names));
            while (count <= index)
                names[count++] = arena_strdup(&arena, "other");
            names[index] = arena_printf(&arena, "session-%u-%ju", entries[i]->id,
                                        (uintmax_t)entries[i]->revision);
        }
    }
    broker_end();
    broker_start();
    broker_restore(&broker, names, count);
    REQUIRE(broker.sessions.count == stored);
}

static void connect_as(uint8_t who) {
    CLEANUP(closep) int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    connecting = who;
    REQUIRE(connect(fd, (struct sockaddr *)&address, address_size) == 0);
}

static void take_step(uint8_t step, uint8_t who, struct cursor *in) {
    struct fake_child *child = child_pick(who % 16, !(who & 16));

    switch (step) {
    case STEP_CONNECT:
        connect_as(who);
        break;
    case STEP_EXIT:
        if (child)
            child_exit(child, who & 32 ? SIGSEGV : 0);
        symbolizer_exited = true;
        /* Otherwise the broker hears of it later. */
        if (!(who & 64))
            raise(SIGCHLD);
        break;
    case STEP_PING:
        ARRAY_FOREACH (worker, &broker.workers)
            (*worker)->started_at = 0;
        sd_event_source_set_time(broker.ping_source, 0);
        break;
    case STEP_IDLE:
        if (broker.workers.count)
            sd_event_source_set_time(broker.workers.items[who % broker.workers.count]->idle_source,
                                     0);
        break;
    case STEP_RELOAD:
        broker.policy = policies[who % 2];
        grants_apply_policy(&broker);
        workers_announce_policy(&broker);
        break;
    case STEP_RESTART:
        restart();
        break;
    default:
        send_request(step % 32, who, in);
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    sigset_t blocked;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    unsetenv("NOTIFY_SOCKET");
    REQUIRE(policy_load("broker.conf", NULL, &policies[0], NULL) == 0);
    REQUIRE(policy_load(NULL, NULL, &policies[1], NULL) == 0);
    /* With no name, the kernel chooses one. */
    listening_fd = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(bind(listening_fd, (struct sockaddr *)&address, sizeof(sa_family_t)) == 0);
    REQUIRE(getsockname(listening_fd, (struct sockaddr *)&address, &address_size) == 0);
    REQUIRE(listen(listening_fd, 1) == 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct cursor in = cursor_over(data, size);
    unsigned fds = count_low_fds();

    broker_start();
    for (unsigned i = 0; i < STEPS_MAX && in.left >= 2; i++) {
        const uint8_t *step = cursor_take(&in, 2);

        take_step(step[0], step[1], &in);
        settle();
        check_accounts();
    }
    broker_end();
    array_deinit(&children);
    array_deinit(&known);
    /* Threads empty the snapshots that were discarded. */
    for (unsigned waits = 0; count_low_fds() != fds; waits++) {
        REQUIRE(waits < 60000);
        clock_sleep_ns(NS_PER_MS);
    }
    return 0;
}
