#include "daemon/worker/symclient/request.h"

#include "daemon/worker/symclient/send_file.h"
#include "lib/base/clock.h"

#include <stdio.h>
#include <string.h>

/* A DSO is denylisted at its second crash, so one request gets past three such DSOs. */
#define ATTEMPTS_MAX 7

static const struct dso_warning {
    int error;
    const char *code;
    const char *why;
} dso_warnings[] = {
    {-ESTALE, "fileChanged",
     "was overwritten after it was mapped. Replace programs by renaming, as install(1) does"},
    {-ETIMEDOUT, "fileSystemHung", "is on a file system that does not answer"},
    {-EDQUOT, "fileQuota",
     "could not be held within the quota 'fds'. Close a session, or have the quota raised"},
    {-EBADMSG, "fileDamaged", "is truncated or corrupt"},
    {-EFBIG, "fileTooBig",
     "is too big for the quota 'symbolizer-memory', or for the limits in kperfd's documentation"},
    {-ECANCELED, "fileBarred", "made the symbolizer crash or hang"},
    {-ENOENT, "fileGone", "was deleted, replaced or out of the daemon's reach when it was sought"},
    {-EOPNOTSUPP, "fileUnsupported", "belongs to a 32-bit process"},
    {0, "fileUnreadable", "could not be read"},
};

void resolver_warn_dso(struct resolver *resolver, const struct dso_priv *dso, int error) {
    const struct dso_warning *warning = dso_warnings;
    const char *path = dso->path;
    char map[32];

    while (warning->error && warning->error != error)
        warning++;
    if (dso->public.kind == DSO_KERNEL) {
        warnings_add(resolver->warnings, "kernelSymbols",
                     "Kernel frames have no names, as /proc/kallsyms could not be read with its "
                     "addresses. The daemon needs CAP_SYSLOG, and kernel.kptr_restrict below 2.");
        return;
    }
    if (dso->public.kind == DSO_JIT && dso->jit.own_pid) {
        snprintf(map, sizeof(map), dso->public.has_dump ? "jit-%d.dump" : "/tmp/perf-%d.map",
                 dso->jit.own_pid);
        path = map;
    }
    if (path == map && (error == -EACCES || error == -ESTALE))
        warnings_add(resolver->warnings, "jitMapRefused", "JIT frames have no names: %s %s.", path,
                     error == -EACCES ? "must be a regular file that belongs to the process's user"
                                      : "was written by another process with the same pid");
    else
        warnings_add(resolver->warnings, warning->code,
                     "Some frames lack names or callers: %.300s %s.", path, warning->why);
}

struct resolver_budget budget_begin(const struct resolver *resolver, struct arena *arena) {
    return (struct resolver_budget){
        .deadline = clock_now_ns() + resolver->symclient->timeout_ns,
        .arena = arena,
        .arena_limit = arena ? arena->bytes + RESOLVER_ARENA_BYTES : 0,
    };
}

int budget_check(const struct resolver_budget *budget) {
    if (budget_is_full(budget))
        return -ENOBUFS;
    return clock_now_ns() < budget->deadline ? 0 : -ETIME;
}

uint64_t symclient_request_add_dso(struct symclient_request *request, struct buffer *body,
                                   struct dso *dso) {
    uint64_t number = table_get(&request->indexes, (uintptr_t)dso);

    if (!number) {
        number = request->dsos.count + 1;
        if (array_push(&request->dsos, dso_priv(dso)) < 0 ||
            table_add(&request->indexes, (uintptr_t)dso, number) < 0)
            body->failed = true;
    }
    return number - 1;
}

static bool is_in_use_as_jit(const struct symclient_request *request, const struct dso_priv *dso) {
    return dso->public.kind == DSO_JIT && request->type == MESSAGE_NAME;
}

static void put_dso(const struct symclient_request *request, const struct dso_priv *dso,
                    struct buffer *out) {
    bool jit = dso->public.kind == DSO_JIT;
    bool absent = dso->error || (jit && (!is_in_use_as_jit(request, dso) || !dso->jit.version));

    buffer_append(out, &dso->key, sizeof(dso->key));
    if (jit)
        buffer_varint(out, absent ? 0 : dso->jit.version);
    else
        buffer_varint(out, MAX(dso->generation, request->resolver->id));
    buffer_varint(out, absent ? PHASE_LOAD : dso->denylisted);
}

static void request_write(struct symclient_request *request, struct buffer *message) {
    CLEANUP(buffer_deinit) struct buffer body = {0};

    request->dsos.count = 0;
    table_clear(&request->indexes);
    request->write(request, &body);
    buffer_clear(message);
    buffer_varint(message, request->dsos.count);
    ARRAY_FOREACH (dso, &request->dsos)
        put_dso(request, *dso, message);
    buffer_append(message, body.data, body.size);
    message->failed |= body.failed;
}

static int handle_file_request(struct symclient_request *request,
                               struct symbolizer_process *process, const struct buffer *message) {
    struct cursor in = cursor_over(message->data, message->size);
    CLEANUP(buffer_deinit) struct buffer answer = {0};
    uint64_t index = cursor_varint(&in);

    if (index >= request->dsos.count || request->dsos.items[index]->error ||
        (request->dsos.items[index]->public.kind == DSO_JIT && request->type != MESSAGE_NAME))
        return -EPROTO;
    if (clock_now_ns() > process->deadline)
        return -ETIMEDOUT;

    CLEANUP(closep) int fd = answer_file_request(request->dsos.items[index], &in, &answer);

    return channel_send(&process->channel, MESSAGE_FILE_REPLY, &answer, fd);
}

static int handle_memory_request(struct symclient_request *request,
                                 struct symbolizer_process *process, const struct buffer *message) {
    struct cursor in = cursor_over(message->data, message->size);
    CLEANUP(buffer_deinit) struct buffer answer = {0};

    if (!request->send_memory)
        return -EPROTO;
    if (clock_now_ns() > process->deadline)
        return -ETIMEDOUT;

    int r = request->send_memory(request, cursor_varint(&in), process->channel.socket);

    /* After a timeout the opener may yet write to the socket, in the middle of another message. */
    if (r == -EPROTO || r == -ETIMEDOUT || r == -ETIME)
        return r == -EPROTO ? r : -ETIMEDOUT;
    buffer_varint(&answer, (uint64_t)-r);
    return channel_send(&process->channel, MESSAGE_FILE_REPLY, &answer, -1);
}

static void update_epoch(struct dso_priv *dso, unsigned status) {
    /* Until a map exists, the symbolizer has no record of the addresses that missed. */
    if (status & DSO_STATUS_OUTDATED || (status & DSO_STATUS_FRESH && dso->queried))
        dso->public.epoch++;
}

static void apply_status(struct symclient_request *request, struct dso_priv *dso, unsigned status) {
    if (is_in_use_as_jit(request, dso))
        update_epoch(dso, status);
    if (status & DSO_STATUS_DAMAGED)
        resolver_warn_dso(request->resolver, dso, -EBADMSG);
    if (status & DSO_STATUS_TOO_BIG)
        resolver_warn_dso(request->resolver, dso, -EFBIG);
    if (status & DSO_STATUS_CHANGED)
        resolver_warn_dso(request->resolver, dso, -ESTALE);
    if (status & DSO_STATUS_UNREADABLE)
        resolver_warn_dso(request->resolver, dso,
                          dso->send_error == -ETIMEDOUT ? -ETIMEDOUT : -EIO);
    if (status & DSO_STATUS_RUNTIME && !request->resolver->has_unwound)
        warnings_add(request->resolver->warnings, "runtimeNeedsStacks",
                     "The functions that %.300s runs are named only from copies of the stack. Use "
                     "-g, or else --call-graph dwarf.",
                     dso->path);
    if (dso->denylisted & (request->phase | PHASE_LOAD))
        resolver_warn_dso(request->resolver, dso, -ECANCELED);
}

static int request_attempt(struct symclient_request *request, struct symbolizer_process *process,
                           struct buffer *message) {
    symbolizer_process_begin(process, request->budget->deadline);

    int r = channel_send(&process->channel, request->type, message, -1);

    if (r < 0)
        return r;
    while ((r = channel_receive(&process->channel, message, NULL)) == MESSAGE_FILE_REQUEST ||
           r == MESSAGE_MEMORY_REQUEST) {
        r = (r == MESSAGE_FILE_REQUEST ? handle_file_request
                                       : handle_memory_request)(request, process, message);
        if (r < 0)
            return r;
    }
    if (r < 0)
        return r;
    if (r != MESSAGE_REPLY || message->size < request->dsos.count)
        return -EPROTO;

    size_t size = message->size - request->dsos.count;
    struct cursor reply = cursor_over(message->data, size);

    r = request->read(request, &reply);
    if (r < 0)
        return r;
    for (size_t i = 0; i < request->dsos.count; i++)
        apply_status(request, request->dsos.items[i], message->data[size + i]);
    return 0;
}

/* A DSO is denylisted after one hang or two crashes: one may be a kill from outside. */
static void record_crash(struct symclient_request *request,
                         const struct symbolizer_process *process, int error) {
    uint32_t number = process->shm->dso;
    unsigned phase = process->shm->phase;

    if (!number || number > request->dsos.count)
        return;
    /* The runtime's file is not at fault, and other processes run it too. */
    if (error == -ETIMEDOUT && phase == PHASE_RUNTIME &&
        hung_memory_blame(&request->resolver->symclient->hung, process->shm->image))
        return;

    struct dso_priv *dso = request->dsos.items[number - 1];

    if (error == -ETIMEDOUT || dso->crashed_once & phase) {
        dso->denylisted |= phase;
        resolver_warn_dso(request->resolver, dso, -ECANCELED);
    }
    dso->crashed_once |= phase;
}

static void warn_restart(struct symclient_request *request, int error) {
    warnings_add(request->resolver->warnings, "symbolizerRestarted",
                 "The process that finds names %s, and was started again.",
                 error == -ETIMEDOUT ? "stopped answering" : "died");
}

/* A DSO is not denylisted for a timeout if the request began near its deadline. */
static void restart(struct symclient_request *request, int error, uint64_t began) {
    struct symbolizer_client *symclient = request->resolver->symclient;
    uint64_t deadline = request->budget->deadline;

    if (clock_now_ns() < deadline || began + symclient->timeout_ns / 2 < deadline)
        record_crash(request, &symclient->process, error);
    symbolizer_process_stop(&symclient->process);
    warn_restart(request, error);
}

static int request_run_with_restarts(struct symclient_request *request) {
    struct symbolizer_client *symclient = request->resolver->symclient;
    CLEANUP(buffer_deinit) struct buffer message = {0};

    for (unsigned attempt = 1;; attempt++) {
        int r = budget_check(request->budget);

        if (r < 0)
            return r;
        r = symbolizer_process_start(&symclient->process);
        if (r < 0)
            return r;
        if (r > 0)
            warn_restart(request, 0);
        request_write(request, &message);
        if (message.failed || message.size > MESSAGE_BYTES_MAX)
            return -ENOMEM;

        uint64_t began = clock_now_ns();

        r = request_attempt(request, &symclient->process, &message);
        if (r >= 0)
            return 0;
        restart(request, r, began);
        if (attempt == ATTEMPTS_MAX)
            return r;
    }
}

/*
 * The wait for the user's other sessions counts against the deadline. ThreadSanitizer intercepts
 * pthread_mutex_timedlock, but not pthread_mutex_clocklock.
 */
static int request_run_locked(struct symclient_request *request) {
    pthread_mutex_t *lock = &request->resolver->symclient->process_lock;
    struct timespec until =
        clock_timespec((uint64_t)clock_to_realtime(CLOCK_MONOTONIC, request->budget->deadline));

    if (pthread_mutex_timedlock(lock, &until) != 0)
        return -ETIME;

    int r = request_run_with_restarts(request);

    pthread_mutex_unlock(lock);
    return r;
}

static void warn_failure(struct warnings *warnings, int error) {
    if (error == -ETIME)
        warnings_add(
            warnings, "symbolizerSlow",
            "Some frames are raw or cut, as finding their names or callers took too long. Do "
            "without lines, and look for a file system that hangs.");
    else if (error == -ENOBUFS)
        warnings_add(
            warnings, "namesTooBig",
            "Some frames are raw or cut, as the names or stacks of one batch of samples came "
            "to over %u MiB. Do without lines.",
            (unsigned)(RESOLVER_ARENA_BYTES / MIB));
    else
        warnings_add(
            warnings, "symbolizerFailed",
            "Some frames are raw or cut, as the process that finds names failed (%s). Check "
            "the quota 'symbolizer-memory', and look for a file system that hangs.",
            strerror(-error));
}

int symclient_request_run(struct symclient_request *request) {
    int r = request_run_locked(request);

    if (r < 0)
        warn_failure(request->resolver->warnings, r);
    array_deinit(&request->dsos);
    table_deinit(&request->indexes);
    return r;
}
