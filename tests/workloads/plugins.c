/*
 * plugins LIBRARY...: prints "ready", and then for each library awaits a line, unloads the last
 * one, loads this, runs its spinner and prints "done". Exits with 3 unless all had one address.
 */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = NULL;
    void *base = NULL;

    setlinebuf(stdout);
    puts("ready");
    for (int i = 1; getchar() != EOF && i < argc; i++) {
        Dl_info info;

        if (library)
            dlclose(library);
        library = dlopen(argv[i], RTLD_NOW);

        void *run = library ? dlsym(library, "spinner_run") : NULL;

        if (!run || !dladdr(run, &info))
            return 2;
        if (base && info.dli_fbase != base)
            return 3;
        base = info.dli_fbase;
        ((void (*)(long))run)(50);
        puts("done");
    }
    return 0;
}
