/* Names for the addresses of this very program. */
#include <dlfcn.h>

#include "check.h"

static const unsigned line_of_triple = __LINE__ + 2;

static int triple(int value) {
    return 3 * value;
}

static void in_a_file(const char *path, unsigned long start) {
    struct Symbol *symbol = SymResolverMapCodeAddr(path, start);
    char *id, *text, command[4200];

    CHECK(symbol && strcmp(symbol->symbolName, "triple") == 0);
    FreeSymbolPtr(symbol);
    REFUSED(SymResolverMapCodeAddr("/dev/null", start), NULL, 113);

    EQUAL(SymGetBuildId(path, &id), 0);
    EQUAL(strlen(id), 40);
    snprintf(command, sizeof command, "readelf -n %s | grep -q 'Build ID: %s$'", path, id);
    EQUAL(system(command), 0);
    free(id);
    EQUAL(SymGetBuildId("/missing", &id), 103);

    struct StackAsm *code = SymResolverAsmCode(path, start, start + 8);
    CHECK(code && strcmp(code->funcName, "triple") == 0);
    EQUAL(code->asmCode->addr, start);
    CHECK(code->asmCode->code[0] && strstr(code->asmCode->fileName, "resolver.c"));
    EQUAL(GetAsmCodeByAddr(path, start, start + 8, &text), 0);
    CHECK(strstr(text, code->asmCode->code));
    free(text);
    FreeAsmStack(code);
    REFUSED(SymResolverAsmCode(path, start + 8, start), NULL, 114);
    REFUSED(SymResolverAsmCode("/missing", start, start + 8), NULL, 116);
}

int main(void) {
    unsigned long address = (unsigned long)triple;
    int self = getpid();

    SymResolverInit();
    REFUSED(SymResolverMapAddr(self, address), NULL, 104);
    EQUAL(SymResolverRecordModule(-1), 107);
    EQUAL(SymResolverRecordModule(self), 0);

    struct Symbol *symbol = SymResolverMapAddr(self, address + 4);
    CHECK(symbol && strcmp(symbol->symbolName, "triple") == 0);
    CHECK(strstr(symbol->fileName, "resolver.c"));
    EQUAL(symbol->addr, address + 4);
    EQUAL(symbol->offset, 4);
    EQUAL(symbol->firstLine, line_of_triple);
    REFUSED(SymResolverMapAddr(self, 16), NULL, 105);
    in_a_file(symbol->module, symbol->codeMapAddr - 4);

    unsigned long addresses[] = {address, (unsigned long)in_a_file + 4};
    struct Stack *stack = StackToHash(self, addresses, 2);
    CHECK(stack && stack->next && !stack->next->next);
    CHECK(strcmp(stack->symbol->symbolName, "triple") == 0);
    CHECK(strcmp(stack->next->symbol->symbolName, "in_a_file") == 0);

    address = (unsigned long)dlsym(dlopen("libresolv.so.2", RTLD_NOW), "ns_initparse");
    REFUSED(SymResolverMapAddr(self, address), NULL, 105);
    EQUAL(SymResolverIncrUpdateModule(self), 0);
    symbol = SymResolverMapAddr(self, address);
    CHECK(symbol && strstr(symbol->symbolName, "ns_initparse"));
    EQUAL(SymResolverUpdateModule(self, "/dev/null", 4096), 113);

    FreeModuleData(self);
    REFUSED(SymResolverMapAddr(self, address), NULL, 104);
    SymResolverDestroy();
    return 0;
}
