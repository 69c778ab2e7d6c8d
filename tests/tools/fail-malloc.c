/* For LD_PRELOAD: fails the allocation that faults.h counts down to, and counts live blocks. */
#include "faults.h"

#include <dlfcn.h>
#include <errno.h>
#include <json_tokener.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define EXCUSES_MAX 1024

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
static _Thread_local __attribute__((tls_model("initial-exec"))) bool parsing, failed, spared;

/*
 * json-c's parser can lose blocks when an allocation fails. So the live blocks of a message wait
 * here uncounted until it is parsed, and stay if one did fail. LeakSanitizer finds them here, and
 * takes them for used.
 */
static struct excuse {
    void *_Atomic block;
    _Atomic(bool *) caller; /* its `parsing`, until the message ends */
} excuses[EXCUSES_MAX];

static void stop_counting(void) {
    counting = false;
}

static __attribute__((constructor)) void start(void) {
    faults = faults_map();
    counting = strcmp(program_invocation_name, "kperfd-worker") == 0;
    pthread_atfork(NULL, NULL, stop_counting);
}

static bool fails(size_t size) {
    if (!faults || spared || !faults_step_fails(faults))
        return false;
    snprintf(faults->failed, sizeof(faults->failed), "%zu bytes%s", size,
             parsing ? " in json-c" : "");
    failed = true;
    errno = ENOMEM;
    return true;
}

static void excuse(void *block) {
    for (size_t i = 0; i < EXCUSES_MAX; i++) {
        if (atomic_compare_exchange_strong(&excuses[i].block, &(void *){NULL}, block)) {
            excuses[i].caller = &parsing;
            return;
        }
    }
    abort();
}

static void *remember(void *block) {
    if (block && counting && parsing)
        excuse(block);
    else if (block && counting)
        faults->blocks++;
    return block;
}

static void forget(const void *block) {
    if (!block || !counting)
        return;
    for (size_t i = 0; i < EXCUSES_MAX; i++) {
        if (excuses[i].block == block) {
            excuses[i].caller = NULL;
            excuses[i].block = NULL;
            return;
        }
    }
    faults->blocks--;
}

static void end_message(void) {
    for (size_t i = 0; i < EXCUSES_MAX; i++) {
        if (excuses[i].caller != &parsing)
            continue;
        excuses[i].caller = NULL;
        if (!failed)
            remember(atomic_exchange(&excuses[i].block, NULL));
    }
}

struct json_object *json_tokener_parse_ex(struct json_tokener *tok, const char *str, int len) {
    __typeof__(json_tokener_parse_ex) *parse = dlsym(RTLD_NEXT, "json_tokener_parse_ex");

    parsing = true;
    failed = false;

    struct json_object *result = parse(tok, str, len);

    parsing = false;
    if (result || failed)
        end_message();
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
    return fails(size) ? NULL : remember(NEXT(malloc)(size));
}

void *calloc(size_t nmemb, size_t size) {
    return fails(nmemb * size) ? NULL : remember(NEXT(calloc)(nmemb, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return fails(size) ? NULL : remember(NEXT(memalign)(alignment, size));
}

void *realloc(void *ptr, size_t size) {
    if (fails(size))
        return NULL;
    forget(ptr);
    return remember(NEXT(realloc)(ptr, size));
}

void free(void *ptr) {
    forget(ptr);
    if (ptr)
        NEXT(free)(ptr);
}
