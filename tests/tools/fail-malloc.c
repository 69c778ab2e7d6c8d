/* For LD_PRELOAD: fails the allocation that faults.h counts down to, and counts live blocks. */
#include "faults.h"

#include <dlfcn.h>
#include <errno.h>
#include <json_tokener.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>

/* AddressSanitizer's allocator if it is there, else libc's. dlsym would allocate. */
#define DECLARE_NEXT(function)              \
    __typeof__(function) __libc_##function; \
    __attribute__((weak)) __typeof__(function) __interceptor_##function
#define NEXT(function) (__interceptor_##function ?: __libc_##function)

DECLARE_NEXT(malloc);
DECLARE_NEXT(calloc);
DECLARE_NEXT(memalign);
DECLARE_NEXT(realloc);
DECLARE_NEXT(free);

static struct faults *faults;
static bool counting;
static _Thread_local __attribute__((tls_model("initial-exec"))) bool parsing, spared;

static void stop_counting(void) {
    counting = false;
}

static __attribute__((constructor)) void start(void) {
    faults = faults_map();
    counting = true;
    pthread_atfork(NULL, NULL, stop_counting);
}

static bool fails(size_t size) {
    if (!faults || spared || !faults_step_fails(faults))
        return false;
    snprintf(faults->failed, sizeof(faults->failed), "%zu bytes%s", size,
             parsing ? " in json-c" : "");
    errno = ENOMEM;
    return true;
}

static void *counted(void *block, int change) {
    if (block && counting)
        faults->blocks += change;
    return block;
}

struct json_object *json_tokener_parse_ex(struct json_tokener *tok, const char *str, int len) {
    __typeof__(json_tokener_parse_ex) *parse = dlsym(RTLD_NEXT, "json_tokener_parse_ex");

    parsing = true;

    struct json_object *result = parse(tok, str, len);

    parsing = false;
    return result;
}

/* AddressSanitizer calls this in each new thread, and aborts if it fails. */
int pthread_getattr_np(pthread_t th, pthread_attr_t *attr) {
    spared = true;

    __typeof__(pthread_getattr_np) *get = dlsym(RTLD_NEXT, "pthread_getattr_np");
    int result = get(th, attr);

    spared = false;
    return result;
}

void *malloc(size_t size) {
    return fails(size) ? NULL : counted(NEXT(malloc)(size), 1);
}

void *calloc(size_t nmemb, size_t size) {
    return fails(nmemb * size) ? NULL : counted(NEXT(calloc)(nmemb, size), 1);
}

void *aligned_alloc(size_t alignment, size_t size) {
    return fails(size) ? NULL : counted(NEXT(memalign)(alignment, size), 1);
}

void *realloc(void *ptr, size_t size) {
    int change = !ptr;

    return fails(size) ? NULL : counted(NEXT(realloc)(ptr, size), change);
}

void free(void *ptr) {
    if (ptr)
        NEXT(free)(counted(ptr, -1));
}
