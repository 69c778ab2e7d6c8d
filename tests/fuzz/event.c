/* Lists of event names, against the small sysfs and tracefs that `seeds` makes. */
#include "lib/event/event.h"

#include "lib/privileged.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>

int privileged_tracefs_open(const char *path) {
    char whole[PATH_MAX];

    REQUIRE(path[0] != '/' && !strstr(path, "../"));
    snprintf(whole, sizeof(whole), "tracefs/%s", path);

    int fd = open(whole, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? negative_errno() : fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(event_list_deinit) struct event_list list = {0};
    CLEANUP(freep) char *text = strndup((const char *)data, size);
    struct error error = {0};

    if (event_list_parse(&list, text, "sysfs", size % 2 ? EVENT_PARSE_FOREIGN : 0, &error) < 0) {
        REQUIRE(error.kind != ERROR_NONE && error.cause[0] && error.remedy[0]);
        REQUIRE(list.events.count == 0);
        return 0;
    }
    REQUIRE(list.events.count > 0 && list.events.count <= EVENTS_MAX);
    ARRAY_FOREACH (event, &list.events) {
        REQUIRE(event->name && event->part_count > 0);
        REQUIRE(event->modes_given || event_narrow(&list, event) == 0);
    }
    return 0;
}
