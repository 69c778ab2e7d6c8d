#include "client/libkperf-pmu/internal.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct pmu_status {
    int code;
    char message[1024];
};

static _Thread_local struct pmu_status error, warning;

static const struct {
    const char *name;
    int code;
} codes[] = {
    {"io.kperf.InvalidEvent", LIBPERF_ERR_INVALID_EVENT},
    {"io.kperf.InvalidCpu", LIBPERF_ERR_INVALID_CPULIST},
    {"io.kperf.InvalidRate", LIBPERF_ERR_DEVICE_INVAL},
    {"io.kperf.InvalidArgument", LIBPERF_ERR_DEVICE_INVAL},
    {"io.kperf.CannotSplit", LIBPERF_ERR_DEVICE_INVAL},
    {"io.kperf.NoSuchCgroup", LIBPERF_ERR_DEVICE_INVAL},
    {"org.varlink.service.InvalidParameter", LIBPERF_ERR_DEVICE_INVAL},
    {"io.kperf.NoSuchProcess", LIBPERF_ERR_NO_PROC},
    {"io.kperf.PermissionDenied", LIBPERF_ERR_NO_PERMISSION},
    {"io.kperf.Busy", LIBPERF_ERR_DEVICE_BUSY},
    {"io.kperf.Failed", UNKNOWN_ERROR},
    {"io.kperf.OutOfResources", COMMON_ERR_NOMEM},
    {"io.kperf.QuotaExceeded", KPERF_ERR_QUOTA},
    {"io.kperf.NoDaemon", KPERF_ERR_DAEMON},
    {"io.kperf.Disconnected", KPERF_ERR_DAEMON},
    {"io.kperf.TimedOut", KPERF_ERR_DAEMON},
    {"io.kperf.BadReply", KPERF_ERR_DAEMON},
};

void status_clear(void) {
    error.code = SUCCESS;
}

void status_set_code(int code) {
    error.code = code;
}

void warning_clear(void) {
    warning.code = SUCCESS;
    warning.message[0] = 0;
}

int fail(int code, const char *format, ...) {
    va_list arguments;

    error.code = code;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof(error.message), format, arguments);
    va_end(arguments);
    return -1;
}

int fail_memory(void) {
    return fail(COMMON_ERR_NOMEM, "This program is out of memory.");
}

int fail_client(const struct kperf *client, int r, int otherwise) {
    const struct kperf_error *cause = kperf_last_error(client);
    int code = otherwise;

    if (r == -EMFILE || r == -ENFILE)
        return fail(LIBPERF_ERR_TOO_MANY_FD,
                    "This program has too many files open. Close some, or raise 'ulimit -n'.");
    if (!client)
        return fail_memory();
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (strcmp(cause->name, codes[i].name) == 0)
            code = codes[i].code;
    return fail(code, "%s %s", cause->cause, cause->remedy);
}

void add_warning(int code, const char *format, ...) {
    size_t used = strlen(warning.message);
    va_list arguments;

    warning.code = warning.code ? MIN(warning.code, code) : code;
    if (used && used + 1 < sizeof(warning.message))
        warning.message[used++] = ' ';
    va_start(arguments, format);
    vsnprintf(warning.message + used, sizeof(warning.message) - used, format, arguments);
    va_end(arguments);
}

void add_warnings(const struct kperf_warning *const *warnings, size_t count) {
    for (size_t i = 0; i < count; i++)
        add_warning(strcmp(warnings[i]->code, "narrowed") == 0 ? KPERF_WARN_NARROWED
                                                               : KPERF_WARN_OTHER,
                    "%s", warnings[i]->message);
}

int Perrorno(void) {
    return error.code;
}

const char *Perror(void) {
    return error.code ? error.message : "success";
}

int GetWarn(void) {
    return warning.code;
}

const char *GetWarnMsg(void) {
    return warning.message;
}
