/*
 * What the files of libkperf-pmu share. Unlike the rest of the project they follow libkperf's
 * convention: a failure is -1, and is recorded for the calling thread where it happens.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/base/table.h"
#include "lib/base/thread.h"

#include <kperf/client.h>
#include <kperf/pmu.h>

/* status.c */
void status_clear(void);
void status_set_code(int code);
void warning_clear(void);
int fail(int code, const char *format, ...) PRINTF_LIKE(2, 3);
int fail_memory(void);
/* Records the client's failure `r`. `otherwise` is the code for those without one of their own. */
int fail_client(const struct kperf *client, int r, int otherwise);
void add_warning(int code, const char *format, ...) PRINTF_LIKE(2, 3);
void add_warnings(const struct kperf_warning *const *warnings, size_t count);

/* registry.c: the lock of all that is global. It is held across fork, and never over I/O. */
pthread_mutex_t *registry_lock(void);
/* A connected client. */
int connect_client(struct kperf **client);

enum pmu_traced {
    TRACED_NOTHING,
    TRACED_SYSCALLS,
    TRACED_FUNCTIONS,
};

struct pmu_task_event {
    const char *name;
    int group;
    const char *module; /* of a traced function */
};

/* What a counting task has reported of one row. */
struct last_count {
    uint32_t event;
    uint64_t raw, enabled_ns, running_ns;
};

/* All zeros is a task that has reported nothing. */
struct last_counts {
    ARRAY(struct last_count) rows;
    struct table index; /* into `rows`, from 1 */
    uint64_t *surplus;  /* by event: reported in a row that no longer holds it */
};

void last_counts_deinit(struct last_counts *last_counts);

/* Of a task with enableUserAccess, which has no session. */
struct user_access {
    struct kperf_self *self;
    bool enabled;
    const struct kperf_counts *counts; /* since the latest enable; NULL before the first */
    struct last_count *last;           /* by event */
};

struct pmu_task {
    unsigned references;  /* under the registry's lock */
    pthread_mutex_t lock; /* of the rest */
    struct kperf *client;
    struct kperf_session *session;
    const struct kperf_host *host;
    enum PmuTaskType type;
    bool stacks, new_threads, closed;
    bool is_0_1; /* its program was built against the first release; see compat.c */
    int wake_fd; /* of the collect that it is in; or -1 */
    struct arena arena;
    ARRAY(struct pmu_task_event) events; /* in the session's order */

    struct table first_threads; /* the set of tids that were there at the start */
    struct last_counts last_counts;
    struct user_access user_access;

    enum pmu_traced traced;
    bool goroutines;
    struct table trace_cpus; /* the set of those whose calls are kept; empty for all */

    struct kperf_reader *reader;
    uint64_t missed, throttled; /* as of the previous read */
};

/* A descriptor, which takes over the caller's reference. */
int registry_add(struct pmu_task *task);
/* A reference to a descriptor's task, or NULL. With `remove`, the descriptor's own. */
struct pmu_task *registry_find(int pd, bool remove);
void task_unref(struct pmu_task *task);
DEFINE_CLEANUP(struct pmu_task, task_unref)

/* task.c. Freeing drops the connection, and so the session. The others need the task's lock. */
void task_free(struct pmu_task *task);
/* With one reference; or NULL, which has been recorded as a failure. */
struct pmu_task *task_new(enum PmuTaskType type);
int task_enable(struct pmu_task *task);
int task_disable(struct pmu_task *task);
/* PmuOpen of an attr that is not NULL, which keeps the warnings so far. */
int task_add(enum PmuTaskType type, const struct PmuAttr *attr, bool is_0_1);
/* Takes over `task`, whose opening gave `r`. Returns its pd, or -1. */
int task_register(struct pmu_task *task, int r);
int pmu_open(enum PmuTaskType type, const struct PmuAttr *attr, bool is_0_1);

/* attr.c: checks `attr`, and fills in `config` and the task's events. */
int attr_translate(const struct PmuAttr *attr, struct pmu_task *task, struct kperf_config *config);
/* The same for the targets and the stacks alone. */
int attr_translate_traced(const struct PmuAttr *attr, struct pmu_task *task,
                          struct kperf_config *config);
/* Holds the modes that change nothing here to libkperf's rules. */
int attr_check_modes(const struct PmuAttr *attr, enum PmuTaskType type);
/* An event's period or frequency, as given; or 0. */
unsigned attr_rate(const struct PmuAttr *attr, unsigned index);
/* Fills in the task's events, and writes them as one list. For an attr with no groups. */
int attr_list_events(const struct PmuAttr *attr, struct pmu_task *task, struct buffer *list);

/* data.c. What the rows of one read point to; every PmuData that has some of them holds it. */
struct row_storage {
    unsigned references; /* under the registry's lock */
    struct arena arena;
    ARRAY(struct SampleRawData *) raws;
};

struct traced_call {
    struct PmuTraceData data;
    uint32_t event;
    uint64_t duration_ns, goroutine;
};

/* The PmuData of one PmuRead. Failure to allocate is remembered until row_builder_publish. */
struct row_builder {
    const struct pmu_task *task;
    struct row_storage storage;
    ARRAY(struct PmuData) rows;
    ARRAY(struct traced_call) calls; /* of a trace, in their place */
    uint64_t unpaired;
    struct table topologies; /* by CPU */
    struct table texts;      /* copies, by the original's address */
    bool failed;
};

void row_builder_deinit(struct row_builder *builder);
void *row_builder_alloc(struct row_builder *builder, size_t count, size_t size);
/* Shares one copy of each text. Clear `texts` before an address can come to hold another. */
char *row_builder_text(struct row_builder *builder, const char *text);
void row_builder_cache(struct row_builder *builder, struct table *table, uint64_t key,
                       void *object);
/* A new row, valid until the next, with its event and CPU filled in; or NULL. */
struct PmuData *row_builder_add(struct row_builder *builder, uint32_t event, int32_t cpu);
/* Hands the rows over to the caller, and gives their number. */
int row_builder_publish(struct row_builder *builder, struct PmuData **data);

/* Whether this is a live row's. It needs the registry's lock. */
bool raw_data_is_live(const struct SampleRawData *raw);

/* fields.c. `formats` holds what has been copied of each event, and starts empty for each builder.
 */
struct SampleRawData *fields_copy(struct row_builder *builder, struct table *copies,
                                  const struct kperf_sample *sample);

/* user_access.c */
int user_access_check(const struct PmuAttr *attr, enum PmuTaskType type);
int user_access_open(struct pmu_task *task, const char *events);
int user_access_enable(struct pmu_task *task);
int user_access_disable(struct pmu_task *task);
int user_access_read(struct pmu_task *task, struct row_builder *builder);

/* counts.c, samples.c */
int counts_save_threads(struct pmu_task *task);
int counts_read(struct pmu_task *task, struct row_builder *builder);
int samples_read(struct pmu_task *task, struct row_builder *builder);
