#include "lib/target/site.h"
#include "lib/target/threads.h"

#include <sys/ioctl.h>

static int attachment_add_probe(struct attachment *attachment, struct probe probe) {
    const struct probe *previous =
        attachment->probes.count ? &attachment->probes.items[attachment->probes.count - 1] : NULL;
    const char *name = probe.name ?: "dummy";
    const char *filter = probe.filter;

    probe.name = previous && strcmp(previous->name, name) == 0
                     ? previous->name
                     : arena_strdup(&attachment->arena, name);
    if (filter)
        probe.filter = previous && previous->filter && strcmp(previous->filter, filter) == 0
                           ? previous->filter
                           : arena_strdup(&attachment->arena, filter);
    if (!probe.name || (filter && !probe.filter))
        return -ENOMEM;
    return array_push(&attachment->probes, probe);
}

/* Appends a site with no fd open. */
static int attachment_push_site(struct attachment *attachment, struct site site) {
    site.fds = calloc(attachment->probes.count + 1, sizeof(*site.fds));
    if (!site.fds || array_push(&attachment->sites, site) < 0) {
        free(site.fds);
        return -ENOMEM;
    }
    memset(site.fds, -1, attachment->probes.count * sizeof(*site.fds));
    return 0;
}

static uint64_t attachment_fd_count(const struct attachment *attachment) {
    return attachment->sites.count * attachment->probes.count;
}

int attachment_add_site(struct attachment *attachment, struct site site, int cgroup_fd,
                        struct error *error) {
    int r = attachment_push_site(attachment, site);

    if (r < 0)
        return r;

    size_t last = attachment->sites.count - 1;

    r = charge_set(&attachment->fd_charge, attachment_fd_count(attachment), error);
    if (r == 0)
        r = probes_open(attachment->probes.items, attachment->probes.count, site.tid, cgroup_fd,
                        attachment->sites.items[last].fds, error);
    if (r < 0)
        attachment_drop_site(attachment, last);
    return r;
}

void attachment_drop_site(struct attachment *attachment, size_t index) {
    probes_close(attachment->sites.items[index].fds, attachment->probes.count);
    free(attachment->sites.items[index].fds);
    array_swap_remove(&attachment->sites, index);
    charge_force(&attachment->fd_charge, attachment_fd_count(attachment));
}

static int site_cgroup_fd(const struct target *target, int32_t cgroup) {
    return cgroup < 0 ? -1 : target->cgroups.items[cgroup].fd;
}

static int attach_cpus(struct attachment *attachment, const struct target *target,
                       struct error *error) {
    int r = 0;

    attachment->assured = true;
    for (int32_t cgroup = target->kind == TARGET_CGROUPS ? 0 : -1;
         r == 0 && cgroup < (int32_t)target->cgroups.count; cgroup++)
        r = attachment_add_site(attachment, (struct site){.pid = -1, .tid = -1, .cgroup = cgroup},
                                site_cgroup_fd(target, cgroup), error);
    return r;
}

int attachment_init(struct attachment *attachment, const struct target *target,
                    const struct probe *probes, size_t count, const struct meters *meters,
                    struct notes *notes, struct error *error) {
    int r = 0;

    *attachment = (struct attachment){.fd_charge.meter = meters->fds};
    for (size_t i = 0; i < count && r == 0; i++)
        r = attachment_add_probe(attachment, probes[i]);
    if (r == 0)
        r = target->kind == TARGET_TASKS ? attach_threads(attachment, target, meters, notes, error)
                                         : attach_cpus(attachment, target, error);
    if (r < 0)
        attachment_deinit(attachment);
    return r;
}

void attachment_deinit(struct attachment *attachment) {
    while (attachment->sites.count)
        attachment_drop_site(attachment, attachment->sites.count - 1);
    array_deinit(&attachment->sites);
    array_deinit(&attachment->probes);
    arena_deinit(&attachment->arena);
}

int attachment_reopen_cpu(struct attachment *attachment, const struct target *target, int cpu) {
    const struct probe *probes = attachment->probes.items;
    int failure = 0;

    if (target->kind == TARGET_TASKS)
        return 0;
    for (size_t i = 0, size; i < attachment->probes.count; i += size) {
        size = probes_group_size(probes, attachment->probes.count, i);
        if (probes[i].cpu != cpu || probes[i].migrates)
            continue;
        ARRAY_FOREACH (site, &attachment->sites) {
            probes_close(site->fds + i, size);

            int r = probes_open(probes + i, size, -1, site_cgroup_fd(target, site->cgroup),
                                site->fds + i, NULL);

            failure = failure ?: r;
        }
    }
    return failure;
}

int attachment_switch(struct attachment *attachment, size_t probe, bool enable) {
    /* A thread born during the first pass can copy its creator's old state; the second finds it. */
    for (int pass = 0; pass < 2; pass++)
        ARRAY_FOREACH (site, &attachment->sites)
            if (site->fds[probe] >= 0 && (pass == 0 || site->tid >= 0) &&
                ioctl(site->fds[probe], enable ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
                      0) < 0)
                return negative_errno();
    return 0;
}

void attachment_save(const struct attachment *attachment, struct snapshot *out) {
    struct buffer *bytes = &out->bytes;

    buffer_varint(bytes, attachment->assured);
    buffer_varint(bytes, attachment->has_left_out);
    buffer_varint(bytes, attachment->probes.count);
    ARRAY_FOREACH (probe, &attachment->probes) {
        buffer_varint(bytes, sizeof(probe->attr));
        buffer_append(bytes, &probe->attr, sizeof(probe->attr));
        buffer_varint(bytes, zigzag(probe->cpu));
        buffer_varint(bytes, (uint32_t)probe->leader);
        buffer_varint(bytes, probe->own_thread_only);
        buffer_varint(bytes, probe->migrates);
        buffer_string(bytes, probe->name);
        buffer_string(bytes, probe->filter);
    }
    buffer_varint(bytes, attachment->sites.count);
    ARRAY_FOREACH (site, &attachment->sites) {
        buffer_varint(bytes, zigzag(site->pid));
        buffer_varint(bytes, zigzag(site->tid));
        buffer_varint(bytes, zigzag(site->cgroup));
        buffer_append(bytes, site->comm, sizeof(site->comm));
        for (size_t i = 0; i < attachment->probes.count; i++)
            snapshot_put_fd(out, site->fds[i]);
    }
}

static int probe_restore(struct attachment *attachment, struct cursor *bytes) {
    struct probe probe = {0};
    /* The struct grows with the kernel's headers, and what it gains is zero by default. */
    size_t size = cursor_varint(bytes);
    const uint8_t *attr = cursor_take(bytes, size);

    if (attr)
        memcpy(&probe.attr, attr, MIN(size, sizeof(probe.attr)));
    probe.cpu = (int32_t)unzigzag(cursor_varint(bytes));
    probe.leader = (int32_t)cursor_varint(bytes);
    probe.own_thread_only = cursor_varint(bytes);
    probe.migrates = cursor_varint(bytes);
    probe.name = cursor_string(bytes);
    probe.filter = cursor_string(bytes);
    return bytes->failed ? -EBADMSG : attachment_add_probe(attachment, probe);
}

static int site_restore(struct attachment *attachment, struct snapshot_reader *in) {
    struct site site = {0};

    site.pid = (int32_t)unzigzag(cursor_varint(&in->bytes));
    site.tid = (int32_t)unzigzag(cursor_varint(&in->bytes));
    site.cgroup = (int32_t)unzigzag(cursor_varint(&in->bytes));
    cursor_copy(&in->bytes, site.comm, sizeof(site.comm));

    int r = attachment_push_site(attachment, site);

    for (size_t i = 0; i < attachment->probes.count && r == 0; i++)
        attachment->sites.items[attachment->sites.count - 1].fds[i] = snapshot_take_fd(in);
    return in->bytes.failed ? -EBADMSG : r;
}

int attachment_restore(struct attachment *attachment, struct snapshot_reader *in,
                       const struct meters *meters) {
    int r = 0;

    *attachment = (struct attachment){.fd_charge.meter = meters->fds};
    attachment->assured = cursor_varint(&in->bytes);
    attachment->has_left_out = cursor_varint(&in->bytes);
    for (uint64_t left = cursor_varint(&in->bytes); left && r == 0; left--)
        r = probe_restore(attachment, &in->bytes);
    for (uint64_t left = cursor_varint(&in->bytes); left && r == 0; left--)
        r = site_restore(attachment, in);
    if (r < 0 || in->bytes.failed) {
        attachment_deinit(attachment);
        return r < 0 ? r : -EBADMSG;
    }
    charge_force(&attachment->fd_charge, attachment_fd_count(attachment));
    return 0;
}
