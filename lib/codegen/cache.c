// An entry is a file named after the hash of all that its code depends on. It takes no lock to
// share: it appears whole, by a rename, and a reader checks it against a hash of key and code.
#define _GNU_SOURCE // For dl_iterate_phdr, mkostemp and secure_getenv.
#include "codegen/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <link.h>
#include <llvm-c/blake3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

// Each folder, named by the key's first digit, has its own share of the limit. So a write lists
// only a part of the cache.
enum { FOLDERS = 16, DEFAULT_MEGABYTES = 512, MAX_MEGABYTES = 1 << 20, BLOCK_BYTES = 4096 };

static const char size_variable[] = "AMPC_CACHE_MB";
static const char hex_digits[] = "0123456789abcdef";

typedef struct {
  uint8_t bytes[LLVM_BLAKE3_OUT_LEN];
} Digest;

typedef struct {
  char magic[8]; // With the format's version.
  Digest check;
} EntryHeader;

typedef struct {
  Context *cx;
  const char *key, *folder, *path;
  int64_t folder_limit;
} Entry;

// ---- Keys ----

static const char *hex(Context *cx, const uint8_t *bytes, size_t size) {
  char *text = NEW_ARRAY(cx, char, 2 * size + 1);
  for (size_t i = 0; i < size; i++) {
    text[2 * i] = hex_digits[bytes[i] / 16];
    text[2 * i + 1] = hex_digits[bytes[i] % 16];
  }
  return text;
}

static Digest digest(const char *label, Text contents) {
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  llvm_blake3_hasher_update(&hasher, label, strlen(label) + 1);
  llvm_blake3_hasher_update(&hasher, contents.items, (size_t)contents.count);
  Digest result;
  llvm_blake3_hasher_finalize(&hasher, result.bytes, sizeof result.bytes);
  return result;
}

typedef struct {
  uintptr_t address;
  const uint8_t *id;
  size_t size;
} IdSearch;

static void read_notes(IdSearch *search, const uint8_t *notes, size_t size, size_t alignment) {
  for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= size;) {
    Elf64_Nhdr note;
    memcpy(&note, notes + at, sizeof note);
    const uint8_t *owner = notes + at + sizeof note;
    size_t value = (at + sizeof note + note.n_namesz + alignment - 1) & -alignment;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU" &&
        memcmp(owner, "GNU", sizeof "GNU") == 0) {
      search->id = notes + value;
      search->size = note.n_descsz;
    }
    at = (value + note.n_descsz + alignment - 1) & -alignment;
  }
}

static int search_library(struct dl_phdr_info *library, size_t size, void *data) {
  (void)size;
  IdSearch *search = data;
  const Elf64_Phdr *first = library->dlpi_phdr, *end = first + library->dlpi_phnum;
  bool holds = false;
  for (const Elf64_Phdr *p = first; p < end; p++)
    holds |= p->p_type == PT_LOAD && search->address - library->dlpi_addr - p->p_vaddr < p->p_memsz;
  for (const Elf64_Phdr *p = first; holds && p < end; p++)
    if (p->p_type == PT_NOTE)
      read_notes(search, (const uint8_t *)(library->dlpi_addr + p->p_vaddr), p->p_memsz,
                 p->p_align == 8 ? 8 : 4);
  return holds;
}

const char *build_id(Context *cx, const void *address) {
  IdSearch search = {.address = (uintptr_t)address};
  dl_iterate_phdr(search_library, &search);
  return search.id ? hex(cx, search.id, search.size) : NULL;
}

// ---- The place and the limit ----

static int64_t limit_in_bytes(Context *cx) {
  const char *text = secure_getenv(size_variable);
  if (!text || !*text)
    return (int64_t)DEFAULT_MEGABYTES << 20;
  char *end;
  int64_t megabytes = strtoll(text, &end, 10);
  if (*end || megabytes < 0 || megabytes > MAX_MEGABYTES)
    fail(cx, AMPC_INVALID_INPUT, NOWHERE,
         "%s cannot be '%s'; expected a number of megabytes up to %d, or 0 for no cache",
         size_variable, text, MAX_MEGABYTES);
  return megabytes << 20;
}

// XDG's specification says to ignore a relative path.
static const char *cache_home(Context *cx) {
  const char *given = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
  if (given && *given == '/')
    return given;
  return home && *home == '/' ? format_string(cx, "%s/.cache", home) : NULL;
}

static void make_folders(Context *cx, const char *path) {
  for (const char *end = path; *end;) {
    end = strchrnul(end + 1, '/');
    (void)mkdir(copy_string(cx, path, (size_t)(end - path)), S_IRWXU);
  }
}

// ---- Reading ----

static EntryHeader header_for(const Entry *entry, Text code) {
  return (EntryHeader){{'a', 'm', 'p', 'c', 'o', 'd', 'e', 1}, digest(entry->key, code)};
}

// The code will run in this process, so nobody else may have been able to write it.
static bool is_own_file(const struct stat *status) {
  return S_ISREG(status->st_mode) && status->st_uid == geteuid() &&
         !(status->st_mode & (S_IWGRP | S_IWOTH));
}

static bool load(const Entry *entry, Text *out_code) {
  struct stat status;
  EntryHeader header;
  if (stat(entry->path, &status) != 0 || status.st_size < (off_t)sizeof header ||
      status.st_size > entry->folder_limit || status.st_size > INT32_MAX)
    return false;
  int size = (int)status.st_size - (int)sizeof header;
  Text code = {NEW_ARRAY(entry->cx, char, size), size, size};
  int file = open(entry->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0)
    return false;
  bool is_whole = fstat(file, &status) == 0 && is_own_file(&status) &&
                  read(file, &header, sizeof header) == sizeof header &&
                  read(file, code.items, (size_t)size) == size;
  (void)futimens(file, NULL); // The time of its last use decides when it is evicted.
  close(file);
  EntryHeader expected = header_for(entry, code);
  *out_code = code;
  return is_whole && memcmp(&header, &expected, sizeof header) == 0;
}

// ---- Writing ----

typedef struct {
  const char *path;
  struct timespec used;
  int64_t bytes;
} Listed;

static int64_t bytes_on_disk(int64_t size) { return (size / BLOCK_BYTES + 1) * BLOCK_BYTES; }

static int newest_first(const void *left, const void *right) {
  struct timespec a = ((const Listed *)left)->used, b = ((const Listed *)right)->used;
  if (a.tv_sec != b.tv_sec)
    return a.tv_sec < b.tv_sec ? 1 : -1;
  return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

typedef struct {
  const Entry *entry;
  DIR *folder;
  int64_t room;
} Eviction;

// Keeps the most recently used files that fit. The temporary file of a writer that was killed goes
// the same way, and a file that is not named after a key stays.
static void evict(void *data) {
  Eviction *e = data;
  Context *cx = e->entry->cx;
  LIST(Listed) files = {0};
  for (const struct dirent *file; (file = readdir(e->folder));) {
    const char *path = format_string(cx, "%s/%s", e->entry->folder, file->d_name);
    struct stat status;
    if (strspn(file->d_name, hex_digits) == strlen(e->entry->key) && lstat(path, &status) == 0)
      PUSH(cx, files, (Listed){path, status.st_mtim, bytes_on_disk(status.st_size)});
  }
  if (files.count)
    qsort(files.items, (size_t)files.count, sizeof *files.items, newest_first);
  FOR_EACH (file, files) {
    e->room -= file.bytes;
    if (e->room < 0)
      unlink(file.path);
  }
}

static bool make_room(const Entry *entry, int64_t size) {
  int64_t room = entry->folder_limit - bytes_on_disk(size);
  struct rlimit file_size; // Writing past it would end the process.
  if (room < 0 || (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < (rlim_t)size))
    return false;
  make_folders(entry->cx, entry->folder);
  DIR *folder = opendir(entry->folder);
  if (!folder)
    return false;
  ampc_status status = context_try(entry->cx, evict, &(Eviction){entry, folder, room});
  closedir(folder);
  return status == AMPC_OK;
}

// There is no sync: an entry that a loss of power has spoilt fails its check.
static void store(const Entry *entry, Text code) {
  EntryHeader header = header_for(entry, code);
  if (!make_room(entry, (int64_t)sizeof header + code.count))
    return;
  char *temporary = format_string(entry->cx, "%s.XXXXXX", entry->path);
  int file = mkostemp(temporary, O_CLOEXEC);
  if (file < 0)
    return;
  bool is_written = write(file, &header, sizeof header) == sizeof header &&
                    write(file, code.items, (size_t)code.count) == code.count;
  if (close(file) != 0 || !is_written || rename(temporary, entry->path) != 0)
    unlink(temporary);
}

Text cached_code(Context *cx, CodeRequest request) {
  Entry entry = {.cx = cx, .folder_limit = limit_in_bytes(cx) / FOLDERS};
  const char *home = cache_home(cx), *compiler = build_id(cx, size_variable);
  if (!entry.folder_limit || !home || !compiler || !request.settings)
    return request.compile(request.data);
  Digest key = digest(format_string(cx, "%s %s", compiler, request.settings), request.source);
  entry.key = hex(cx, key.bytes, sizeof key.bytes);
  entry.folder = format_string(cx, "%s/ampc/code/%c", home, entry.key[0]);
  entry.path = format_string(cx, "%s/%s", entry.folder, entry.key);
  Text code;
  if (!load(&entry, &code)) {
    code = request.compile(request.data);
    store(&entry, code);
  }
  return code;
}
