// One line of CSV for each step. A resumed run's log ends up as an unbroken run's would.
#include "train.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char header[] = "step,epoch,loss,scale,grad_norm,skipped\n";

static ExitStatus cannot_write(const Log *log) {
  return report_error(log->path, "cannot write: %s", strerror(errno));
}

// How many bytes hold the header and the whole lines up to that step.
static off_t kept_bytes(const char *path, int64_t steps) {
  struct stat status;
  FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "r") : NULL;
  if (!file)
    return 0;
  char line[256];
  off_t kept = 0;
  while (fgets(line, sizeof line, file) && strchr(line, '\n') &&
         (kept ? strtoll(line, NULL, 10) <= steps : strcmp(line, header) == 0))
    kept += (off_t)strlen(line);
  fclose(file);
  return kept;
}

ExitStatus open_log(Log *log, int64_t steps) {
  if (!log->path)
    return EXIT_OK;
  bool is_stdout = strcmp(log->path, "-") == 0;
  off_t kept = steps && !is_stdout ? kept_bytes(log->path, steps) : 0;
  log->file = is_stdout ? stdout : fopen(log->path, kept ? "a" : "w");
  if (!log->file || (kept ? ftruncate(fileno(log->file), kept) : fputs(header, log->file)) < 0)
    return cannot_write(log);
  return EXIT_OK;
}

// The sign of a NaN means nothing, and depends on the target.
static double plain(double x) { return isnan(x) ? NAN : x; }

ExitStatus log_step(Log *log, int64_t step, int64_t epoch, Outcome outcome) {
  if (!log->file)
    return EXIT_OK;
  fprintf(log->file, "%" PRId64 ",%" PRId64 ",%.9g,%.17g,%.9g,%d\n", step, epoch,
          plain(outcome.loss), outcome.scale, plain(outcome.gradient_norm), outcome.is_skipped);
  if (fflush(log->file) == 0)
    return EXIT_OK;
  ExitStatus status = cannot_write(log);
  // Half a number would pass for a whole one.
  if (log->file != stdout && ftruncate(fileno(log->file), kept_bytes(log->path, step)) != 0 &&
      errno != EINVAL)
    report_note(log->path, "its last line may be cut short");
  return status;
}

ExitStatus sync_log(Log *log) {
  // A pipe or a terminal has nothing to synchronise.
  bool has_failed = log->file && fdatasync(fileno(log->file)) != 0 && errno != EINVAL;
  return has_failed ? cannot_write(log) : EXIT_OK;
}

void close_log(Log *log) {
  if (log->file && log->file != stdout)
    fclose(log->file);
}
