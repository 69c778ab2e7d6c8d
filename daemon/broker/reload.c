#include "daemon/broker/reload.h"

#include "daemon/broker/grants.h"
#include "daemon/broker/workers.h"
#include "lib/base/clock.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>

#define RESOLVE_EVERY_NS (5 * NS_PER_S)

int reload_load(const struct reload *reload, struct policy **policy, struct error *error) {
    int r = policy_load(reload->path, reload->broker->policy, policy, error);

    if (r == -ENOENT && !reload->required) {
        *error = (struct error){0};
        r = policy_load(NULL, NULL, policy, error);
    }
    for (size_t i = 0; r == 0 && policy_warning(*policy, i); i++)
        log_message(LOG_WARNING, "%s", policy_warning(*policy, i));
    return r;
}

/* The policy in force is immutable, and is not replaced while this thread runs. */
static void *reload_main(void *context) {
    struct reload *reload = context;

    reload->error = (struct error){0};
    if ((reload->names_only ? policy_resolve_again(reload->path, reload->broker->policy,
                                                   &reload->loaded, &reload->error)
                            : reload_load(reload, &reload->loaded, &reload->error)) < 0)
        reload->loaded = NULL;
    eventfd_write(reload->done_fd, 1);
    return NULL;
}

static void reload_fail(struct reload *reload) {
    if (reload->names_only)
        return;
    log_message(LOG_ERR, "%s %s The old policy stays in force.", reload->error.cause,
                reload->error.remedy);
    sd_notify(false, "READY=1");
}

static void reload_start(struct reload *reload) {
    reload->names_only = !reload->wanted;
    reload->wanted = false;
    reload->resolved_at = clock_now_ns();

    int r = thread_start(&reload->thread, "kperfd-reload", reload_main, reload);

    if (r == 0)
        return;
    reload->error = (struct error){0};
    error_from_errno(&reload->error, r, "read the policy");
    reload_fail(reload);
}

void reload_resolve_names(struct reload *reload) {
    if (!reload->thread.started && policy_unresolved(reload->broker->policy, NULL) &&
        clock_now_ns() - reload->resolved_at > RESOLVE_EVERY_NS)
        reload_start(reload);
}

static int reload_on_done(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct reload *reload = context;
    struct broker *broker = reload->broker;
    eventfd_t count;

    eventfd_read(fd, &count);
    thread_join(&reload->thread);
    if (!reload->loaded) {
        reload_fail(reload);
    } else if (!reload->names_only ||
               policy_unresolved(reload->loaded, NULL) < policy_unresolved(broker->policy, NULL)) {
        SWAP(broker->policy, reload->loaded);
        grants_apply_policy(broker);
        workers_announce_policy(broker);
        reload->unconfirmed = true;
    }
    policy_free(TAKE_PTR(reload->loaded));
    if (reload->wanted)
        reload_start(reload);
    return 0;
}

static int reload_after_dispatch(sd_event_source *source, void *context) {
    struct reload *reload = context;

    if (!reload->unconfirmed || !workers_have_policy(reload->broker))
        return 0;
    reload->unconfirmed = false;
    log_message(LOG_INFO, "Reloaded the policy from %s.", reload->path);
    if (!reload->broker->stopping && (!reload->thread.started || reload->names_only))
        sd_notify(false, "READY=1");
    return 0;
}

static int reload_on_sighup(sd_event_source *source, const struct signalfd_siginfo *info,
                            void *context) {
    struct reload *reload = context;

    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now_ns() / NS_PER_US);
    reload->wanted = true;
    if (!reload->thread.started)
        reload_start(reload);
    return 0;
}

int reload_init(struct reload *reload) {
    sd_event *event = reload->broker->event;

    reload->done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (reload->done_fd < 0)
        return negative_errno();

    int r = sd_event_add_io(event, NULL, reload->done_fd, EPOLLIN, reload_on_done, reload);

    if (r < 0)
        return r;
    r = sd_event_add_post(event, NULL, reload_after_dispatch, reload);
    return r < 0 ? r : sd_event_add_signal(event, NULL, SIGHUP, reload_on_sighup, reload);
}
