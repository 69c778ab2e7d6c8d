#include "lib/target/evlist.h"

#include <sys/ioctl.h>

int evlist_add_spec(struct evlist *evlist, struct event_spec spec) {
    const struct event_spec *previous =
        evlist->specs.count ? &evlist->specs.items[evlist->specs.count - 1] : NULL;
    const char *name = spec.name ?: "dummy";
    const char *filter = spec.filter;

    spec.name = previous && strcmp(previous->name, name) == 0 ? previous->name
                                                              : arena_strdup(&evlist->arena, name);
    if (filter)
        spec.filter = previous && previous->filter && strcmp(previous->filter, filter) == 0
                          ? previous->filter
                          : arena_strdup(&evlist->arena, filter);
    if (!spec.name || (filter && !spec.filter))
        return -ENOMEM;
    return array_push(&evlist->specs, spec);
}

/* Appends an attach point with no fd open. */
static int evlist_push_point(struct evlist *evlist, struct attach_point point) {
    point.fds = calloc(evlist->specs.count + 1, sizeof(*point.fds));
    if (!point.fds || array_push(&evlist->points, point) < 0) {
        free(point.fds);
        return -ENOMEM;
    }
    memset(point.fds, -1, evlist->specs.count * sizeof(*point.fds));
    return 0;
}

static int point_cgroup_fd(const struct target *target, int32_t cgroup) {
    return cgroup < 0 ? -1 : target->cgroups.items[cgroup].fd;
}

int evlist_add_point(struct evlist *evlist, const struct target *target, struct attach_point point,
                     struct error *error) {
    size_t last = evlist->points.count;
    int r = charge_set(&evlist->fd_charge, (last + 1) * evlist->specs.count, error);

    if (r < 0)
        return r;
    r = evlist_push_point(evlist, point);
    if (r < 0)
        return r;
    r = event_specs_open(evlist->specs.items, evlist->specs.count, point.tid,
                         point_cgroup_fd(target, point.cgroup), evlist->points.items[last].fds,
                         error);
    if (r < 0)
        evlist_drop_point(evlist, last);
    return r;
}

void evlist_drop_point(struct evlist *evlist, size_t index) {
    event_specs_close(evlist->points.items[index].fds, evlist->specs.count);
    free(evlist->points.items[index].fds);
    array_swap_remove(&evlist->points, index);
    charge_force(&evlist->fd_charge, evlist_fd_count(evlist));
}

void evlist_deinit(struct evlist *evlist) {
    while (evlist->points.count)
        evlist_drop_point(evlist, evlist->points.count - 1);
    array_deinit(&evlist->points);
    array_deinit(&evlist->specs);
    arena_deinit(&evlist->arena);
    charge_deinit(&evlist->fd_charge);
}

int evlist_reopen_cpu(struct evlist *evlist, const struct target *target, int cpu) {
    const struct event_spec *specs = evlist->specs.items;
    int failure = 0;

    if (target->kind == TARGET_TASKS)
        return 0;
    for (size_t i = 0, size; i < evlist->specs.count; i += size) {
        size = event_specs_group_size(specs, evlist->specs.count, i);
        if (specs[i].cpu != cpu || specs[i].migrates)
            continue;
        ARRAY_FOREACH (point, &evlist->points) {
            event_specs_close(point->fds + i, size);

            int r = event_specs_open(specs + i, size, -1, point_cgroup_fd(target, point->cgroup),
                                     point->fds + i, NULL);

            failure = failure ?: r;
        }
    }
    return failure;
}

int evlist_set_enabled(struct evlist *evlist, size_t spec, bool enable) {
    /* A child forked during the first pass can inherit the old state; the second finds it. */
    for (int pass = 0; pass < 2; pass++)
        ARRAY_FOREACH (point, &evlist->points)
            if (point->fds[spec] >= 0 && (pass == 0 || point->tid >= 0) &&
                ioctl(point->fds[spec], enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
                      0) < 0)
                return negative_errno();
    return 0;
}

void evlist_save(const struct evlist *evlist, struct snapshot *out) {
    struct buffer *bytes = &out->bytes;

    buffer_varint(bytes, evlist->attach_complete);
    buffer_varint(bytes, evlist->has_left_out);
    buffer_varint(bytes, evlist->specs.count);
    ARRAY_FOREACH (spec, &evlist->specs) {
        buffer_varint(bytes, sizeof(spec->attr));
        buffer_append(bytes, &spec->attr, sizeof(spec->attr));
        buffer_varint(bytes, zigzag(spec->cpu));
        buffer_varint(bytes, (uint32_t)spec->leader);
        buffer_varint(bytes, spec->own_thread_only);
        buffer_varint(bytes, spec->migrates);
        buffer_string(bytes, spec->name);
        buffer_string(bytes, spec->filter);
    }
    buffer_varint(bytes, evlist->points.count);
    ARRAY_FOREACH (point, &evlist->points) {
        buffer_varint(bytes, zigzag(point->pid));
        buffer_varint(bytes, zigzag(point->tid));
        buffer_varint(bytes, zigzag(point->cgroup));
        buffer_append(bytes, point->comm, sizeof(point->comm));
        for (size_t i = 0; i < evlist->specs.count; i++)
            snapshot_put_fd(out, point->fds[i]);
    }
}

/* A spec starts a group, or is the next member of the last one. */
static bool spec_may_follow(const struct evlist *evlist, const struct event_spec *spec) {
    size_t count = evlist->specs.count;

    return !spec->leader || (count && spec->leader == evlist->specs.items[count - 1].leader + 1);
}

static int spec_restore(struct evlist *evlist, struct cursor *bytes) {
    struct event_spec spec = {0};
    /* The struct grows with the kernel's headers, and what it gains is zero by default. */
    size_t size = cursor_varint(bytes);
    const uint8_t *attr = cursor_take(bytes, size);

    if (attr)
        memcpy(&spec.attr, attr, MIN(size, sizeof(spec.attr)));
    spec.cpu = (int32_t)unzigzag(cursor_varint(bytes));
    spec.leader = (int32_t)cursor_varint(bytes);
    spec.own_thread_only = cursor_varint(bytes);
    spec.migrates = cursor_varint(bytes);
    spec.name = cursor_string(bytes);
    spec.filter = cursor_string(bytes);
    if (bytes->failed || !spec_may_follow(evlist, &spec) || spec.cpu < -1 || spec.cpu >= CPUS_MAX)
        return -EBADMSG;
    return evlist_add_spec(evlist, spec);
}

static int point_restore(struct evlist *evlist, struct snapshot_reader *in) {
    struct attach_point point = {0};

    point.pid = (int32_t)unzigzag(cursor_varint(&in->bytes));
    point.tid = (int32_t)unzigzag(cursor_varint(&in->bytes));
    point.cgroup = (int32_t)unzigzag(cursor_varint(&in->bytes));
    cursor_copy(&in->bytes, point.comm, sizeof(point.comm));
    point.comm[sizeof(point.comm) - 1] = '\0';
    if (point.cgroup < -1 || point.cgroup >= (int64_t)in->cgroup_count)
        return -EBADMSG;

    int r = evlist_push_point(evlist, point);

    if (r < 0)
        return r;
    for (size_t i = 0; i < evlist->specs.count; i++)
        evlist->points.items[evlist->points.count - 1].fds[i] = snapshot_take_fd(in);
    return in->bytes.failed ? -EBADMSG : 0;
}

int evlist_restore(struct evlist *evlist, struct snapshot_reader *in, const struct quotas *quotas) {
    CLEANUP(evlist_deinit) struct evlist made = {.fd_charge.quota = quotas->fds};

    made.attach_complete = cursor_varint(&in->bytes);
    made.has_left_out = cursor_varint(&in->bytes);
    for (uint64_t left = cursor_varint(&in->bytes); left; left--) {
        int r = spec_restore(&made, &in->bytes);

        if (r < 0)
            return r;
    }
    for (uint64_t left = cursor_varint(&in->bytes); left; left--) {
        int r = point_restore(&made, in);

        if (r < 0)
            return r;
    }
    if (in->bytes.failed)
        return -EBADMSG;
    charge_force(&made.fd_charge, evlist_fd_count(&made));
    *evlist = made;
    made = (struct evlist){0};
    return 0;
}
