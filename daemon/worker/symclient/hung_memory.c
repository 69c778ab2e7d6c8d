#include "daemon/worker/symclient/hung_memory.h"

#include "daemon/worker/symclient/process.h"
#include "lib/base/clock.h"
#include "lib/proc/proc.h"

#define BARRED_NS (600 * NS_PER_S)
/* Then nobody's is read: each hang holds up every session, and may cost a symbolizer for good. */
#define BARRED_MAX (UNREAPED_MAX - 1)
#define OWNERS_MAX 65536 /* then they are forgotten; each that is read is admitted every second */

void hung_memory_deinit(struct hung_memory *hung) {
    table_deinit(&hung->owners);
    table_deinit(&hung->barred);
}

int hung_memory_admit(struct hung_memory *hung, uint64_t image, int32_t tid, bool unreaped) {
    struct proc_status status;

    if (proc_read_status(tid, &status) < 0)
        return -ESRCH;

    uint64_t owner = status.uids[0] == hung->client ? (uint64_t)status.pid << 1
                                                    : (uint64_t)status.uids[0] << 1 | 1;

    if (!unreaped && clock_now_ns() - hung->hung_at > BARRED_NS)
        table_clear(&hung->barred);
    if (table_get(&hung->barred, owner) || hung->barred.count >= BARRED_MAX)
        return -ECANCELED;
    if (hung->owners.count >= OWNERS_MAX)
        table_clear(&hung->owners);
    return table_put(&hung->owners, image, owner);
}

bool hung_memory_blame(struct hung_memory *hung, uint64_t image) {
    uint64_t owner = table_get(&hung->owners, image);

    hung->hung_at = clock_now_ns();
    return owner && table_put(&hung->barred, owner, 1) >= 0;
}
