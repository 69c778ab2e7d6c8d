/*
 * Linkers order and size their stubs differently, so counting entries gives wrong names. Each stub
 * is decoded instead, for the GOT slot that it jumps through; that slot's relocation has the name.
 */
#include "daemon/symbolizer/elf/plt.h"

#include "lib/base/compat.h"
#include "lib/base/table.h"

#include <stdio.h>

#define STUB_BYTES_MAX 24

struct plt_stub {
    uint64_t start, size, slot;
};

struct plt_stubs {
    ARRAY(struct plt_stub) list;
    struct table by_slot; /* to an index + 1 */
};

/* Whether a stub starts at `code`, which has STUB_BYTES_MAX bytes. Fills in its size and slot. */
typedef bool stub_decoder(const uint8_t *code, struct plt_stub *stub);

static uint32_t word_at(const uint8_t *code, size_t index) {
    uint32_t word;

    memcpy(&word, code + 4 * index, sizeof(word));
    return word;
}

static uint64_t sign_extend(uint64_t value, unsigned bits) {
    uint64_t sign = UINT64_C(1) << (bits - 1);

    return (value ^ sign) - sign;
}

/* [endbr64] [mov $N, %r11d] [bnd] jmp *SLOT(%rip), and then a push if it binds lazily. */
static bool decode_x86_64(const uint8_t *code, struct plt_stub *stub) {
    size_t at = word_at(code, 0) == 0xfa1e0ff3 ? 4 : 0;

    at += code[at] == 0x41 && code[at + 1] == 0xbb ? 6 : 0;
    at += code[at] == 0xf2;
    if (code[at] != 0xff || code[at + 1] != 0x25)
        return false;
    stub->slot = stub->start + at + 6 + sign_extend(word_at(code + at + 2, 0), 32);
    stub->size = at >= 4 || code[at + 6] == 0x68 ? 16 : 8;
    return true;
}

/* [bti c] adrp x16, PAGE; ldr x17, [x16, OFFSET]; add; [autia1716] br x17 */
static bool decode_arm64(const uint8_t *code, struct plt_stub *stub) {
    size_t at = word_at(code, 0) == 0xd503245f;
    uint32_t adrp = word_at(code, at);
    uint32_t ldr = word_at(code, at + 1);

    if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211)
        return false;

    uint64_t pages = sign_extend((adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3), 21);

    stub->slot = ((stub->start + 4 * at) & ~UINT64_C(0xfff)) + (pages << 12) +
                 (uint64_t)(ldr >> 10 & 0xfff) * 8;
    stub->size = 4 * (at + (word_at(code, at + 3) == 0xd61f0220 ? 4 : 5));
    return true;
}

/* auipc t3, HIGH; ld t3, LOW(t3); jalr t1, t3; nop */
static bool decode_riscv64(const uint8_t *code, struct plt_stub *stub) {
    uint32_t auipc = word_at(code, 0);
    uint32_t ld = word_at(code, 1);

    if ((auipc & 0xfff) != 0xe17 || (ld & 0xfffff) != 0xe3e03)
        return false;
    stub->slot = stub->start + sign_extend(auipc & 0xfffff000, 32) + sign_extend(ld >> 20, 12);
    stub->size = 16;
    return true;
}

static const struct plt_format {
    GElf_Half machine;
    size_t alignment;
    stub_decoder *decode;
    GElf_Word ifunc_relocation;
} formats[] = {
    {EM_X86_64, 8, decode_x86_64, R_X86_64_IRELATIVE},
    {EM_AARCH64, 4, decode_arm64, R_AARCH64_IRELATIVE},
    {EM_RISCV, 16, decode_riscv64, R_RISCV_IRELATIVE},
};

static void stubs_deinit(struct plt_stubs *stubs) {
    array_deinit(&stubs->list);
    table_deinit(&stubs->by_slot);
}

static int find_stubs(const struct elf_file *file, const struct plt_format *format,
                      const char *section, struct plt_stubs *stubs) {
    GElf_Shdr header;
    Elf_Data *data = elf_section_data(elf_file_section(file, section, &header));

    for (size_t at = 0; data && at < data->d_size;) {
        uint8_t code[STUB_BYTES_MAX] = {0};
        struct plt_stub stub = {.start = header.sh_addr + at};

        memcpy(code, (const uint8_t *)data->d_buf + at, MIN(sizeof(code), data->d_size - at));
        if (!format->decode(code, &stub)) {
            at += format->alignment;
            continue;
        }
        if (array_push(&stubs->list, stub) < 0 ||
            table_put(&stubs->by_slot, stub.slot, stubs->list.count) < 0)
            return -ENOMEM;
        at += stub.size;
    }
    return 0;
}

static const char *imported_name(const struct elf_file *file, GElf_Word table, GElf_Xword index) {
    Elf_Scn *section = elf_getscn(file->elf, table);
    Elf_Data *data = elf_section_data(section);
    GElf_Shdr header;
    GElf_Sym symbol;

    if (!data || !gelf_getshdr(section, &header) || !gelf_getsym(data, (int)index, &symbol))
        return NULL;
    return elf_strptr(file->elf, header.sh_link, symbol.st_name);
}

static int name_stubs(const struct elf_file *file, const struct plt_format *format,
                      const char *section, const struct plt_stubs *stubs,
                      const struct symtab *functions, struct symtab *out) {
    GElf_Shdr header;
    Elf_Data *data = elf_section_data(elf_file_section(file, section, &header));
    char name[SYMBOL_NAME_MAX];
    GElf_Rela relocation;

    for (int i = 0; data && gelf_getrela(data, i, &relocation); i++) {
        uint64_t number = table_get(&stubs->by_slot, relocation.r_offset);
        struct symbol target = {0};

        if (!number)
            continue;
        if (GELF_R_TYPE(relocation.r_info) == format->ifunc_relocation)
            symtab_find(functions, (uint64_t)relocation.r_addend, &target);
        else
            target.name = imported_name(file, header.sh_link, GELF_R_SYM(relocation.r_info));
        if (!target.name || !*target.name)
            continue;

        const struct plt_stub *stub = &stubs->list.items[number - 1];

        snprintf(name, sizeof(name), "%s@plt", target.name);

        int r =
            symtab_add(out, (struct symbol){name, stub->start, stub->size}, SYMBOL_GLOBAL, false);

        if (r < 0)
            return r;
    }
    return 0;
}

int plt_read(const struct elf_file *file, const struct symtab *functions, struct symtab *stubs) {
    static const char *const code[] = {".plt", ".plt.sec", ".plt.got", ".iplt"};
    static const char *const relocations[] = {".rela.plt", ".rela.dyn"};
    CLEANUP(stubs_deinit) struct plt_stubs found = {0};
    const struct plt_format *format = NULL;

    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].machine == file->header.e_machine)
            format = &formats[i];
    for (size_t i = 0; format && i < COUNT_OF(code); i++)
        if (find_stubs(file, format, code[i], &found) < 0)
            return -ENOMEM;
    for (size_t i = 0; found.list.count && i < COUNT_OF(relocations); i++) {
        int r = name_stubs(file, format, relocations[i], &found, functions, stubs);

        if (r < 0)
            return r;
    }
    symtab_finish(stubs);
    return 0;
}
