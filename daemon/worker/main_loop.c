#include "daemon/worker/main_loop.h"

#include "daemon/ipc/fdpass.h"
#include "daemon/worker/opener_client.h"
#include "daemon/worker/session/restore.h"
#include "daemon/worker/symclient/symbolizer_client.h"
#include "lib/base/clock.h"

#include <sys/socket.h>

static void main_loop_answer_ping(struct main_loop *loop, uint64_t policy_seq) {
    CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;

    if (policy_seq != loop->policy_seq && grants_refresh(&loop->service.grants) == 0) {
        maintenance_apply_policy(&loop->service.maintenance);
        loop->policy_seq = policy_seq;
    }
    if (broker_call((struct control_request){REQUEST_PONG, .amount = loop->policy_seq},
                    BROKER_TIMEOUT_MS, &answer) == 0)
        reservations_update(&answer.reply);
}

/* 1 after a notice; 0 at EOF. */
static int main_loop_take_notice(struct main_loop *loop, int flags) {
    struct notice notice = {.type = NOTICE_SETUP};
    int fd = -1;
    ssize_t size =
        fdpass_receive(CONTROL_FD_NOTICES, &notice, sizeof(notice), &fd, &(size_t){1}, flags);

    /* With -EMFILE the notice has come, but not its fd. */
    if (size <= 0 && size != -EMFILE)
        return size == -ECONNRESET ? 0 : (int)size;
    if (notice.type == NOTICE_PING)
        main_loop_answer_ping(loop, notice.ping.policy_seq);
    else if (notice.type == NOTICE_OPENER)
        opener_connect(fd);
    else if (notice.type == NOTICE_CONNECTION)
        connection_accept(&loop->connections, fd, &notice.connection);
    return 1;
}

static int main_loop_on_notice(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct main_loop *loop = context;

    if (main_loop_take_notice(loop, MSG_DONTWAIT) != 0)
        return 0;
    connections_drop(&loop->connections);
    maintenance_stop(&loop->service.maintenance);
    return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

static int service_init(struct service *service, sd_event *event) {
    struct grant_quota *shared = service->grants.highest;
    int r = symbolizer_client_new(service->grants.creds.uid, &shared[QUOTA_FDS].quota,
                                  &shared[QUOTA_STORED_BYTES].quota,
                                  &shared[QUOTA_SYMBOLIZER_BYTES].quota, &service->symclient);

    if (r < 0)
        return r;
    r = decoder_new(&service->decoder);
    if (r < 0)
        return r;
    r = jobs_init(&service->jobs, event);
    if (r < 0)
        return r;
    r = registry_init(&service->registry, service->symclient);
    if (r < 0)
        return r;
    return maintenance_init(&service->maintenance, event, &service->jobs, &service->registry);
}

int main_loop_init(struct main_loop *loop, const struct notice *setup) {
    sd_event_source *notices;

    *loop = (struct main_loop){
        .service = {.jobs = JOBS_NONE,
                    .registry = REGISTRY_NONE,
                    .grants = {.creds = setup->setup.creds, .user_only = setup->setup.user_only},
                    .task_event_fd = -1},
    };

    int r = sd_event_new(&loop->event);

    if (r < 0)
        return r;
    r = service_init(&loop->service, loop->event);
    if (r < 0)
        return r;
    r = connections_init(&loop->connections, &loop->service);
    if (r < 0)
        return r;
    r = sd_event_add_io(loop->event, &notices, CONTROL_FD_NOTICES, EPOLLIN, main_loop_on_notice,
                        loop);
    if (r < 0)
        return r;
    /* Ahead of clients, so that a flood of calls does not look like a hang. */
    sd_event_source_set_priority(notices, SD_EVENT_PRIORITY_IMPORTANT);
    sd_event_source_set_floating(notices, true);
    sd_event_source_unref(notices);
    /* The opener comes next, and restoring needs it. */
    if (main_loop_take_notice(loop, 0) <= 0)
        return -EPROTO;
    return sessions_restore(&loop->service.maintenance, &loop->service.grants);
}

int main_loop_run(struct main_loop *loop) {
    while (!loop->service.maintenance.stopping || !jobs_idle(&loop->service.jobs)) {
        int r = sd_event_run(loop->event, UINT64_MAX);

        if (r == -ENOMEM || r == -EINTR)
            clock_sleep_ns(10 * NS_PER_MS);
        else if (r < 0)
            return r;
    }
    return 0;
}

void main_loop_deinit(struct main_loop *loop) {
    struct service *service = &loop->service;

    connections_deinit(&loop->connections);
    maintenance_deinit(&service->maintenance);
    registry_deinit(&service->registry);
    jobs_deinit(&service->jobs);
    decoder_free(service->decoder);
    symbolizer_client_free(service->symclient);
    array_deinit(&service->grants.list);
    opener_disconnect();
    sd_event_unref(loop->event);
}
