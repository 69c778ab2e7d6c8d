#include "daemon/worker/symclient/call.h"

#include "daemon/worker/symclient/supply.h"
#include "daemon/worker/user.h"
#include "lib/base/clock.h"

#include <stdio.h>

/* A file is barred at its second crash, so this gets past three such files in one request. */
#define ATTEMPTS_MAX 7

static const struct trouble {
    int error;
    const char *code;
    const char *why;
} troubles[] = {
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

void call_note(struct resolver *resolver, const struct held_dso *dso, int error) {
    const struct trouble *trouble = troubles;
    const char *path = dso->path;
    char map[32];

    while (trouble->error && trouble->error != error)
        trouble++;
    if (dso->public.kind == DSO_KERNEL) {
        warnings_add(resolver->warnings, "kernelSymbols",
                     "Kernel frames have no names, as /proc/kallsyms could not be read with its "
                     "addresses. The daemon needs CAP_SYSLOG, and kernel.kptr_restrict below 2.");
        return;
    }
    if (dso->public.kind == DSO_JIT && dso->jit.own_pid) {
        snprintf(map, sizeof(map), "/tmp/perf-%d.map", dso->jit.own_pid);
        path = map;
    }
    if (path == map && (error == -EACCES || error == -ESTALE))
        warnings_add(resolver->warnings, "jitMapRefused", "JIT frames have no names: %s %s.", path,
                     error == -EACCES ? "must be a regular file that belongs to the process's user"
                                      : "was written by another process with the same pid");
    else
        warnings_add(resolver->warnings, trouble->code,
                     "Some frames lack names or callers: %.300s %s.", path, trouble->why);
}

struct allowance allowance_begin(const struct resolver *resolver, struct arena *arena) {
    return (struct allowance){
        .deadline = clock_now_ns() + resolver->symclient->patience,
        .arena = arena,
        .arena_limit = arena ? arena->bytes + RESOLVER_ARENA_BYTES : 0,
    };
}

int allowance_check(const struct allowance *allowance) {
    if (allowance_is_full(allowance))
        return -ENOBUFS;
    return clock_now_ns() < allowance->deadline ? 0 : -ETIME;
}

uint64_t call_add_dso(struct call *call, struct buffer *body, struct dso *dso) {
    uint64_t number = table_get(&call->indexes, (uintptr_t)dso);

    if (!number) {
        number = call->dsos.count + 1;
        if (array_push(&call->dsos, dso_held(dso)) < 0 ||
            table_add(&call->indexes, (uintptr_t)dso, number) < 0)
            body->failed = true;
    }
    return number - 1;
}

static bool is_in_use_as_jit(const struct call *call, const struct held_dso *dso) {
    return dso->public.kind == DSO_JIT && call->type == MESSAGE_NAME;
}

static void put_subject(const struct call *call, const struct held_dso *dso, struct buffer *out) {
    bool jit = dso->public.kind == DSO_JIT;
    bool absent = dso->error || (jit && (!is_in_use_as_jit(call, dso) || !dso->jit.version));

    buffer_varint(out, dso->public.kind);
    buffer_varint(out, dso->key);
    if (jit)
        buffer_varint(out, absent ? 0 : dso->jit.version);
    else
        buffer_varint(out, MAX(dso->public.id, call->resolver->id));
    buffer_varint(out, absent ? TASK_LOAD : dso->barred);
}

static void call_write(struct call *call, struct buffer *message) {
    CLEANUP(buffer_deinit) struct buffer body = {0};

    call->dsos.count = 0;
    table_clear(&call->indexes);
    call->write(call, &body);
    buffer_clear(message);
    buffer_varint(message, call->dsos.count);
    ARRAY_FOREACH (dso, &call->dsos)
        put_subject(call, *dso, message);
    buffer_append(message, body.data, body.size);
    message->failed |= body.failed;
}

static int answer_need(struct call *call, struct link *link, const struct buffer *message) {
    struct cursor need = cursor_over(message->data, message->size);
    CLEANUP(buffer_deinit) struct buffer answer = {0};
    uint64_t index = cursor_varint(&need);

    if (index >= call->dsos.count || call->dsos.items[index]->error ||
        (call->dsos.items[index]->public.kind == DSO_JIT && call->type != MESSAGE_NAME))
        return -EPROTO;
    if (clock_now_ns() > link->deadline)
        return -ETIMEDOUT;

    CLEANUP(closep) int fd = supply_file(call->dsos.items[index], &need, &answer);

    return channel_send(&link->channel, MESSAGE_FILE, &answer, fd);
}

static void settle_epoch(struct held_dso *dso, unsigned findings) {
    /* Until there is a map, the symbolizer does not hear of the misses. */
    if (findings & FINDING_OUTDATED || (findings & FINDING_FRESH && dso->asked))
        dso->public.epoch++;
}

static void take_findings(struct call *call, struct held_dso *dso, unsigned findings) {
    if (is_in_use_as_jit(call, dso))
        settle_epoch(dso, findings);
    if (findings & FINDING_DAMAGED)
        call_note(call->resolver, dso, -EBADMSG);
    if (findings & FINDING_TOO_BIG)
        call_note(call->resolver, dso, -EFBIG);
    if (findings & FINDING_CHANGED)
        call_note(call->resolver, dso, -ESTALE);
    if (findings & FINDING_UNREADABLE)
        call_note(call->resolver, dso, dso->fetch_error == -ETIMEDOUT ? -ETIMEDOUT : -EIO);
    if (dso->barred & (call->task | TASK_LOAD))
        call_note(call->resolver, dso, -ECANCELED);
}

static int call_attempt(struct call *call, struct link *link, struct buffer *message) {
    link_begin(link, call->allowance->deadline);

    int r = channel_send(&link->channel, call->type, message, -1);

    while (r >= 0 && (r = channel_receive(&link->channel, message, NULL)) == MESSAGE_NEED)
        r = answer_need(call, link, message);
    if (r < 0)
        return r;
    if (r != MESSAGE_REPLY || message->size < call->dsos.count)
        return -EPROTO;

    size_t size = message->size - call->dsos.count;
    struct cursor reply = cursor_over(message->data, size);

    r = call->read(call, &reply);
    for (size_t i = 0; r >= 0 && i < call->dsos.count; i++)
        take_findings(call, call->dsos.items[i], message->data[size + i]);
    return r;
}

/* One death proves little, as the process may have been killed from outside. */
static void blame(struct call *call, const struct link *link, int error) {
    uint32_t number = link->exchange->dso;
    unsigned task = link->exchange->task;

    if (!number || number > call->dsos.count)
        return;

    struct held_dso *dso = call->dsos.items[number - 1];

    if (error == -ETIMEDOUT || dso->suspected & task) {
        dso->barred |= task;
        call_note(call->resolver, dso, -ECANCELED);
    }
    dso->suspected |= task;
}

static void note_restart(struct call *call, int error) {
    warnings_add(call->resolver->warnings, "symbolizerRestarted",
                 "The process that finds names %s, and was started again.",
                 error == -ETIMEDOUT ? "stopped answering" : "died");
}

/* A request that had little time left says nothing against the file that it had come to. */
static void restart(struct call *call, int error, uint64_t began) {
    struct symbolizer_client *symclient = call->resolver->symclient;
    uint64_t deadline = call->allowance->deadline;

    if (clock_now_ns() < deadline || began + symclient->patience / 2 < deadline)
        blame(call, &symclient->link, error);
    link_stop(&symclient->link);
    note_restart(call, error);
}

static int call_with_restarts(struct call *call) {
    struct symbolizer_client *symclient = call->resolver->symclient;
    CLEANUP(buffer_deinit) struct buffer message = {0};

    for (unsigned attempt = 1;; attempt++) {
        int r = allowance_check(call->allowance);

        if (r >= 0)
            r = link_start(&symclient->link, &symclient->user->quotas[QUOTA_SYMBOLIZER_BYTES]);
        if (r < 0)
            return r;
        if (r > 0)
            note_restart(call, 0);
        call_write(call, &message);
        if (message.failed || message.size > MESSAGE_BYTES_MAX)
            return -ENOMEM;

        uint64_t began = clock_now_ns();

        r = call_attempt(call, &symclient->link, &message);
        if (r < 0)
            restart(call, r, began);
        if (r >= 0 || attempt == ATTEMPTS_MAX)
            return r;
    }
}

/* The wait for the user's other sessions counts too. ThreadSanitizer knows only this timed lock. */
static int call_in_turn(struct call *call) {
    pthread_mutex_t *lock = &call->resolver->symclient->link_lock;
    struct timespec until =
        clock_timespec((uint64_t)wall_time(CLOCK_MONOTONIC, call->allowance->deadline));

    if (pthread_mutex_timedlock(lock, &until) != 0)
        return -ETIME;

    int r = call_with_restarts(call);

    pthread_mutex_unlock(lock);
    return r;
}

static void note_failure(struct warnings *warnings, int error) {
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
            strerrordesc_np(-error));
}

int call_make(struct call *call) {
    int r = call_in_turn(call);

    if (r < 0)
        note_failure(call->resolver->warnings, r);
    array_deinit(&call->dsos);
    table_deinit(&call->indexes);
    return r;
}
