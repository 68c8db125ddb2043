#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for O_TMPFILE.
#include "artifact/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_AND_WRITE = 0666 };

static bool write_pieces(int file, const Piece *pieces, int count) {
  for (int i = 0; i < count; i++) {
    for (size_t done = 0; done < pieces[i].size;) {
      ssize_t written = write(file, (const char *)pieces[i].bytes + done, pieces[i].size - done);
      if (written < 0 && errno != EINTR)
        return false;
      done += written < 0 ? 0 : (size_t)written;
    }
  }
  return true;
}

static int finish(int file, bool is_written) {
  int error = is_written ? 0 : errno;
  return file >= 0 && close(file) != 0 && !error ? errno : error;
}

static bool give_name(int file, const char *name) {
  char self[64];
  (void)snprintf(self, sizeof self, "/proc/self/fd/%d", file);
  return linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
}

// Returns the thread's mask as it was.
static sigset_t hold_back_signals(void) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  return before;
}

static int write_named(const char *name, const Piece *pieces, int count) {
  int file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, READ_AND_WRITE);
  return finish(file, file >= 0 && write_pieces(file, pieces, count) && fdatasync(file) == 0);
}

// Makes a new name survive a loss of power, where the file system can.
static void sync_directory(const char *directory) {
  int file = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  (void)finish(file, file >= 0 && fsync(file) == 0);
}

int replace_file(const char *path, const Piece *pieces, int count) {
  struct stat existing;
  bool exists = stat(path, &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    return finish(file, file >= 0 && write_pieces(file, pieces, count));
  }
  char resolved[PATH_MAX], folder[PATH_MAX], temporary[PATH_MAX + 64];
  const char *target = realpath(path, resolved) ? resolved : path;
  if (snprintf(folder, sizeof folder, "%s", target) >= PATH_MAX)
    return ENAMETOOLONG;
  const char *directory = dirname(folder);
  static atomic_uint writes;
  (void)snprintf(temporary, sizeof temporary, "%s/.ampc-%ld-%u.tmp", directory, (long)getpid(),
                 atomic_fetch_add(&writes, 1));
  unlink(temporary); // Only a dead process with the same id can have left one.

  // The file gets a name only when it is complete, so a killed process leaves nothing behind.
  int file = open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, READ_AND_WRITE);
  bool is_written = file >= 0 && write_pieces(file, pieces, count) && fdatasync(file) == 0;
  sigset_t mask = hold_back_signals(); // For as long as the temporary name exists.
  int error = finish(file, is_written && give_name(file, temporary));
  if (error && error != ENOSPC && error != EDQUOT && error != EFBIG)
    error = write_named(temporary, pieces, count);
  if (!error && exists)
    (void)chmod(temporary, existing.st_mode & ACCESSPERMS);
  if (!error && rename(temporary, target) != 0)
    error = errno;
  if (error)
    unlink(temporary);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  if (!error)
    sync_directory(directory);
  return error;
}
