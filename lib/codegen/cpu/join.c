// Sections stay apart, as ELF lets them share a name. So no offset changes, and only the numbers of
// sections and symbols do.
#include "codegen/cpu/join.h"

#include <elf.h>
#include <string.h>

enum { NAMES_SECTION = 1, SYMBOLS_SECTION, FIRST_COPIED_SECTION, TABLE_ALIGNMENT = 8 };

typedef struct {
  const char *bytes, *section_names, *symbol_names;
  const Elf64_Shdr *sections;
  const Elf64_Sym *symbols;
  int section_count, symbol_count;
  int *new_sections, *new_symbols; // Their numbers in the result. 0 for a section that is left out.
} Input;

typedef struct {
  Context *cx;
  Text file, names;
  LIST(Elf64_Shdr) sections;
  LIST(Elf64_Sym) symbols;
  Map globals; // From a name to its number.
} Joiner;

static Input read_input(Context *cx, const char *bytes) {
  const Elf64_Ehdr *header = (const void *)bytes;
  Input in = {bytes, .sections = (const void *)(bytes + header->e_shoff),
              .section_count = header->e_shnum};
  in.section_names = bytes + in.sections[header->e_shstrndx].sh_offset;
  for (const Elf64_Shdr *s = in.sections; s < in.sections + in.section_count; s++) {
    if (s->sh_type == SHT_SYMTAB) {
      in.symbols = (const void *)(bytes + s->sh_offset);
      in.symbol_count = (int)(s->sh_size / sizeof *in.symbols);
      in.symbol_names = bytes + in.sections[s->sh_link].sh_offset;
    }
  }
  in.new_sections = NEW_ARRAY(cx, int, in.section_count);
  in.new_symbols = NEW_ARRAY(cx, int, in.symbol_count);
  return in;
}

static Elf64_Word add_name(Joiner *j, const char *name) {
  Elf64_Word offset = (Elf64_Word)j->names.count;
  text_append_bytes(j->cx, &j->names, name, strlen(name) + 1);
  return offset;
}

static Elf64_Off add_bytes(Joiner *j, const void *bytes, size_t size) {
  static const char zeros[TABLE_ALIGNMENT];
  text_append_bytes(j->cx, &j->file, zeros, -(size_t)j->file.count % TABLE_ALIGNMENT);
  Elf64_Off offset = (Elf64_Off)j->file.count;
  text_append_bytes(j->cx, &j->file, bytes, size);
  return offset;
}

static void add_section(Joiner *j, const Input *in, Elf64_Shdr section, const void *contents) {
  section.sh_name = add_name(j, in->section_names + section.sh_name);
  section.sh_offset = add_bytes(j, contents, section.sh_size);
  PUSH(j->cx, j->sections, section);
}

static void add_code_and_constants(Joiner *j, Input *in) {
  for (int i = 0; i < in->section_count; i++) {
    if (in->sections[i].sh_flags & SHF_ALLOC) {
      ENSURE(j->cx, in->sections[i].sh_type != SHT_NOBITS);
      in->new_sections[i] = j->sections.count;
      add_section(j, in, in->sections[i], in->bytes + in->sections[i].sh_offset);
    }
  }
}

// Global symbols of one name become one, which is defined if any of them is.
static void add_symbols(Joiner *j, Input *in, bool are_local) {
  for (int i = 1; i < in->symbol_count; i++) {
    Elf64_Sym symbol = in->symbols[i];
    if ((ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) != are_local)
      continue;
    const char *name = in->symbol_names + symbol.st_name;
    const int *known = are_local ? NULL : map_find(&j->globals, name, strlen(name));
    in->new_symbols[i] = known ? *known : j->symbols.count;
    symbol.st_name = known ? j->symbols.items[*known].st_name : add_name(j, name);
    if (symbol.st_shndx < in->section_count)
      symbol.st_shndx = (Elf64_Section)in->new_sections[symbol.st_shndx];
    if (!known)
      PUSH(j->cx, j->symbols, symbol);
    else if (symbol.st_shndx != SHN_UNDEF)
      j->symbols.items[*known] = symbol;
    if (!are_local)
      *map_slot(j->cx, &j->globals, name, strlen(name)) = &in->new_symbols[i];
  }
}

static void add_relocations(Joiner *j, const Input *in) {
  for (int i = 0; i < in->section_count; i++) {
    Elf64_Shdr section = in->sections[i];
    if (section.sh_type != SHT_RELA || !in->new_sections[section.sh_info])
      continue;
    size_t count = section.sh_size / sizeof(Elf64_Rela);
    Elf64_Rela *copies = COPY_ARRAY(j->cx, Elf64_Rela, in->bytes + section.sh_offset, count);
    for (Elf64_Rela *r = copies; r < copies + count; r++)
      r->r_info = ELF64_R_INFO(in->new_symbols[ELF64_R_SYM(r->r_info)], ELF64_R_TYPE(r->r_info));
    section.sh_link = SYMBOLS_SECTION;
    section.sh_info = (Elf64_Word)in->new_sections[section.sh_info];
    add_section(j, in, section, copies);
  }
}

static void add_tables(Joiner *j, int first_global) {
  Elf64_Shdr *symbols = &j->sections.items[SYMBOLS_SECTION];
  *symbols = (Elf64_Shdr){.sh_name = add_name(j, ".symtab"),
                          .sh_type = SHT_SYMTAB,
                          .sh_size = (size_t)j->symbols.count * sizeof(Elf64_Sym),
                          .sh_link = NAMES_SECTION,
                          .sh_info = (Elf64_Word)first_global,
                          .sh_addralign = TABLE_ALIGNMENT,
                          .sh_entsize = sizeof(Elf64_Sym)};
  symbols->sh_offset = add_bytes(j, j->symbols.items, symbols->sh_size);
  Elf64_Shdr *names = &j->sections.items[NAMES_SECTION];
  *names = (Elf64_Shdr){.sh_name = add_name(j, ".strtab"), .sh_type = SHT_STRTAB};
  names->sh_size = (size_t)j->names.count;
  names->sh_offset = add_bytes(j, j->names.items, names->sh_size);

  Elf64_Off table = add_bytes(j, j->sections.items, (size_t)j->sections.count * sizeof *names);
  Elf64_Ehdr *header = (void *)j->file.items;
  header->e_shoff = table;
  header->e_shnum = (Elf64_Half)j->sections.count;
  header->e_shstrndx = NAMES_SECTION;
}

Text join_objects(Context *cx, const Text *objects, int count) {
  Joiner j = {.cx = cx};
  add_bytes(&j, objects[0].items, sizeof(Elf64_Ehdr));
  add_name(&j, "");
  PUSH(cx, j.symbols, (Elf64_Sym){0});
  while (j.sections.count < FIRST_COPIED_SECTION)
    PUSH(cx, j.sections, (Elf64_Shdr){0});

  Input *inputs = NEW_ARRAY(cx, Input, count);
  for (int i = 0; i < count; i++) {
    inputs[i] = read_input(cx, objects[i].items);
    add_code_and_constants(&j, &inputs[i]);
    add_symbols(&j, &inputs[i], true);
  }
  int first_global = j.symbols.count; // ELF wants the local ones first.
  for (int i = 0; i < count; i++) {
    add_symbols(&j, &inputs[i], false);
    add_relocations(&j, &inputs[i]);
  }
  add_tables(&j, first_global);
  return j.file;
}
