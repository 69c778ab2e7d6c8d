/* awkward MS SHAPE [NUMBER]: spends that much CPU time under a stack that is hard to unwind. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#define FRAME __attribute__((noinline, used)) static
/* Keeps a call from becoming a jump, and a variable from being optimised away. */
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
#define ROUNDS 3000000
#define OTHER_STACK_BYTES 65536

static int number;
static _Alignas(16) char other_stack[OTHER_STACK_BYTES];

FRAME void leaf(void) {
    for (int i = 0; i < ROUNDS; i++)
        KEEP(i);
}

FRAME void small_frame(int depth) {
    if (depth)
        small_frame(depth - 1);
    else
        leaf();
    KEEP(0);
}

FRAME void large_frame(int depth) {
    char room[1024];

    KEEP(room);
    if (depth)
        large_frame(depth - 1);
    else
        leaf();
    KEEP(0);
}

FRAME void small(void) {
    small_frame(number);
    KEEP(0);
}

FRAME void large(void) {
    large_frame(number);
    KEEP(0);
}

FRAME void unused_buffer(void) {
    _Alignas(16) char room[20000];

    madvise(room + (-(unsigned long)room & 4095), 8192, MADV_DONTNEED);
    leaf();
    KEEP(room);
}

FRAME void handler(int signal_number) {
    leaf();
    KEEP(signal_number);
}

FRAME void signal_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    KEEP(raise(SIGUSR1));
}

FRAME void routine(void) {
    leaf();
    KEEP(0);
}

FRAME void *thread_routine(void *unused) {
    for (int i = 0; i < 50; i++)
        leaf();
    KEEP(0);
    return unused;
}

FRAME void thread(void) {
    pthread_t id;

    if (pthread_create(&id, NULL, thread_routine, NULL) == 0)
        pthread_join(id, NULL);
}

#ifdef __GLIBC__
FRAME void context(void) {
    ucontext_t outer, inner;

    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)};
    inner.uc_link = &outer;
    makecontext(&inner, routine, 0);
    swapcontext(&outer, &inner);
}
#endif

#ifdef __x86_64__
void bare_leaf(void), bare_outer(void), red_zone(void), tiny_frame(int depth), opaque(void);
void switch_stack(char *top, void (*function)(void));
extern char generated_code[], generated_end[];

#define FUNCTION(name, body)                                                             \
    ".text; .globl " name "; .type " name ", @function; " name ": " body "; .size " name \
    ", .-" name ";"
#define SPIN "mov $3000000, %eax; 1: dec %eax; jnz 1b;"

/* clang-format off */
__asm__(
    FUNCTION("bare_leaf", SPIN "ret")
    FUNCTION("bare_outer", "push %rbp; push %rbx; sub $40, %rsp; mov $7, %ebp; call bare_leaf;"
             SPIN "add $40, %rsp; pop %rbx; pop %rbp; ret")
    /* Nothing shows where it returns to. */
    FUNCTION("opaque", "pop %rcx; mov %rbp, %rdx; mov $7, %ebp;" SPIN "mov %rdx, %rbp; jmp *%rcx")
    /* As OpenSSL's SHA-512: the CFA is DW_OP_breg7 -8, DW_OP_deref, DW_OP_plus_uconst 8. */
    FUNCTION("red_zone", ".cfi_startproc; mov %rsp, %rdx; .cfi_def_cfa_register %rdx;"
             "sub $256, %rsp; and $-64, %rsp; mov %rdx, 128(%rsp); mov %rdx, -8(%rsp);"
             ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8;" SPIN
             "mov %rdx, %rsp; .cfi_def_cfa %rsp, 8; ret; .cfi_endproc")
    FUNCTION("tiny_frame", ".cfi_startproc; dec %edi; jz 2f; call tiny_frame; ret; 2:" SPIN
             "ret; .cfi_endproc")
    /* As coroutine libraries do, it gives the function a return address that no call precedes. */
    FUNCTION("switch_stack", "push %rbx; mov %rsp, %rbx; mov %rdi, %rsp; lea 1f(%rip), %rax;"
             "push %rax; jmp *%rsi; 1: mov %rbx, %rsp; pop %rbx; ret")
    /* With an argument, it keeps the frame pointer. */
    FUNCTION("generated_code", "push %rbp; mov $7, %ebp; test %edi, %edi; cmovnz %rsp, %rbp;" SPIN
             "pop %rbp; ret; generated_end: nop"));
/* clang-format on */

FRAME void assembly(void) {
    bare_outer();
    KEEP(0);
}

FRAME void below_sp(void) {
    red_zone();
    KEEP(0);
}

FRAME void no_way(void) {
    opaque();
    KEEP(0);
}

FRAME void tiny(void) {
    tiny_frame(number);
    KEEP(0);
}

FRAME void coroutine(void) {
    switch_stack(other_stack + sizeof(other_stack), routine);
    KEEP(0);
}

FRAME void generated(void) {
    static void *code;

    if (!code)
        code = memcpy(mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                      generated_code, (size_t)(generated_end - generated_code));
    ((void (*)(int))code)(number);
    KEEP(0);
}
#endif

#define SHAPE(name) \
    { #name, name }

static const struct {
    const char *name;
    void (*run)(void);
} shapes[] = {
    SHAPE(small),     SHAPE(large),    SHAPE(unused_buffer), SHAPE(signal_stack), SHAPE(thread),
#ifdef __GLIBC__
    SHAPE(context),
#endif
#ifdef __x86_64__
    SHAPE(assembly),  SHAPE(below_sp), SHAPE(no_way),        SHAPE(tiny),         SHAPE(coroutine),
    SHAPE(generated),
#endif
};

int main(int argc, char **argv) {
    for (size_t i = 0; argc > 2 && i < sizeof(shapes) / sizeof(*shapes); i++) {
        if (strcmp(shapes[i].name, argv[2]) != 0)
            continue;
        number = argc > 3 ? (int)strtol(argv[3], NULL, 10) : 0;
        for (clock_t end = clock() + strtol(argv[1], NULL, 10) * (CLOCKS_PER_SEC / 1000);
             clock() < end;)
            shapes[i].run();
        return 0;
    }
    return 2;
}
