/* A worker cannot reach the journal, so the broker writes its lines, and says whose they are. */
#include "daemon/ipc/log.h"

#include "daemon/worker/broker_client.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define AUDIT_TEXT_MAX 1000

void log_message(int priority, const char *format, ...) {
    struct control_packet packet = {.request = {REQUEST_LOG, .kind = (uint32_t)priority}};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(packet.text, sizeof(packet.text), format, arguments);
    va_end(arguments);
    broker_tell_text(&packet, strlen(packet.text) + 1);
}

void log_audit(const struct audit *audit) {
    const char *texts[] = {audit->session, audit->target, audit->events,
                           audit->refusal ? audit->refusal->cause : NULL};
    struct control_packet packet = {
        .request = {REQUEST_AUDIT, .kind = audit->action, .id = (uint32_t)audit->pid,
                    .amount = audit->refusal ? audit->refusal->kind : ERROR_NONE}};
    size_t size = 0;

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        size += 1 + (size_t)snprintf(packet.text + size, AUDIT_TEXT_MAX + 1, "%.*s", AUDIT_TEXT_MAX,
                                     texts[i] ?: "");
    broker_tell_text(&packet, size);
}
