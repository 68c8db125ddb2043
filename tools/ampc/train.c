// ampc train: runs a training artifact over a data set, from its checkpoint if there is one.
#include "train.h"

#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <string.h>

static const double seconds_between_checkpoints = 60;

typedef struct {
  Model model;
  Settings settings;
  Batching batching;
  int epochs, steps, checkpoint_steps; // 0 if not given.
  const char *output, *checkpoint;
  Log log;
  Failure failure;
  bool wants_help;
} Request;

typedef struct {
  Request *request;
  Trainer trainer;
  DataSet data;
  Checkpoint checkpoint;
  Progress progress;
} Run;

// ---- The command line ----

static void print_help(void) {
  puts("usage: ampc train ARTIFACT [INPUT...] [OPTION...]\n\n"
       "Trains an artifact from 'ampc compile --train', and resumes from its checkpoint if\n"
       "there is one. Each input's tensor holds all the examples, or a stack of batches.\n");
  print_model_help();
  print_help_row("-o", " FILE", "The weights; default: ARTIFACT.trained.safetensors");
  print_help_row("--log", " FILE", "Each step's loss and scale, as CSV");
  print_help_row("--checkpoint", " FILE", "Default: the output's name with .checkpoint");
  print_help_row("--checkpoint-every", " N", "In steps; default: once a minute");
  print_help_row("--keep-failure", " FILE", "The first step that is not finite, to diagnose");
  print_help_row("--epochs", " N", "Default: 1");
  print_help_row("--steps", " N", "Instead of --epochs");
  print_help_row("--batch-size", " N", "If the model's is dynamic; default: 32");
  print_help_row("--shuffle", "", "Take the examples in a new order each epoch");
  print_help_row("--drop-last", "", "Leave out a last batch that is not full");
  puts("\nHyper-parameters:");
  print_settings_help();
}

static bool take_batching(Arguments *arguments, Batching *batching) {
  int size = 0;
  if (take_count(arguments, "--batch-size", INT_MAX, &size))
    batching->size = size;
  else if (take_flag(arguments, "--shuffle"))
    batching->shuffles = true;
  else if (take_flag(arguments, "--drop-last"))
    batching->drops_last = true;
  else
    return false;
  return true;
}

static ExitStatus choose_files(Pool *pool, Arguments *arguments, Request *request) {
  if (!request->output)
    request->output = with_suffix(pool, request->model.path, ".trained.safetensors");
  if (!request->checkpoint)
    request->checkpoint = with_suffix(pool, request->output, ".checkpoint");
  if (strcmp(request->output, "-") == 0 || strcmp(request->checkpoint, "-") == 0)
    return usage_error(arguments, "error: the weights and the checkpoint need files");
  if (request->failure.path && strcmp(request->failure.path, "-") == 0)
    return usage_error(arguments, "error: --keep-failure needs a file");
  return EXIT_OK;
}

static ExitStatus read_request(Pool *pool, Arguments *arguments, Request *request) {
  while (has_next(arguments)) {
    if (take_help(arguments)) {
      request->wants_help = true;
      return EXIT_OK;
    }
    if (!take_value(arguments, "-o", &request->output) &&
        !take_value(arguments, "--log", &request->log.path) &&
        !take_value(arguments, "--checkpoint", &request->checkpoint) &&
        !take_value(arguments, "--keep-failure", &request->failure.path) &&
        !take_count(arguments, "--checkpoint-every", INT_MAX, &request->checkpoint_steps) &&
        !take_count(arguments, "--epochs", INT_MAX, &request->epochs) &&
        !take_count(arguments, "--steps", INT_MAX, &request->steps) &&
        !take_batching(arguments, &request->batching) &&
        !take_setting(arguments, &request->settings))
      take_model_word(arguments, &request->model);
  }
  finish_settings(arguments, &request->settings);
  if (finish_model_words(arguments, &request->model) != EXIT_OK)
    return arguments->status;
  if (request->epochs && request->steps)
    return usage_error(arguments, "error: give --epochs or --steps, not both");
  return choose_files(pool, arguments, request);
}

// ---- Getting ready. Nothing is written yet. ----

static ExitStatus read_data(Pool *pool, Run *run) {
  Request *request = run->request;
  Model whole = request->model;
  whole.input_count = run->trainer.data_count;
  const Output outputs[] = {{"-o", request->output},
                            {"--checkpoint", request->checkpoint},
                            {"--log", request->log.path},
                            {"--keep-failure", request->failure.path}};
  ExitStatus status = read_inputs(pool, &whole, "-");
  if (status == EXIT_OK)
    status = check_outputs(pool, &whole, outputs, sizeof outputs / sizeof *outputs);
  if (status == EXIT_OK)
    status = make_data_set(pool, &whole, request->batching,
                           first_integer(&run->trainer, "train.seed"), &run->data);
  return status;
}

static ExitStatus find_place(Run *run) {
  const Request *request = run->request;
  Progress *p = &run->progress;
  p->step = first_integer(&run->trainer, "train.steps");
  p->skipped = p->step - first_integer(&run->trainer, "train.updates");
  p->steps_per_epoch = run->data.steps_per_epoch;
  if (request->steps)
    p->steps = request->steps;
  else if (__builtin_mul_overflow(p->steps_per_epoch, request->epochs ? request->epochs : 1,
                                  &p->steps))
    p->steps = INT64_MAX;
  if (p->step < 0 || p->step > p->steps)
    return report_error(request->checkpoint,
                        "the checkpoint is at step %" PRId64 ", past this run's last, %" PRId64,
                        p->step, p->steps);
  if (p->step)
    report_note(request->checkpoint, "resuming after step %" PRId64 " of %" PRId64, p->step,
                p->steps);
  return EXIT_OK;
}

static ExitStatus prepare(Pool *pool, Run *run) {
  Request *request = run->request;
  ExitStatus status = load_model(pool, &request->model);
  if (status == EXIT_OK)
    status = start_trainer(pool, &request->model, &run->trainer);
  if (status == EXIT_OK)
    status = apply_settings(pool, request->settings, request->model.path, run->trainer.first);
  if (status == EXIT_OK)
    status = read_data(pool, run);
  if (status != EXIT_OK)
    return status;
  run->checkpoint = describe_run(pool, request->checkpoint, &run->trainer, &run->data);
  status = read_checkpoint(pool, run->checkpoint, &run->trainer);
  if (status == EXIT_OK)
    status = find_place(run);
  return status == EXIT_OK ? upload_state(pool, &run->trainer) : status;
}

// ---- Training ----

static volatile sig_atomic_t caught_signal;

static void catch_signal(int number) { caught_signal = number; }

static ExitStatus take_step(Run *run) {
  Progress *p = &run->progress;
  int64_t rows = select_batch(&run->data, p->step, run->request->model.inputs);
  int64_t epoch = p->step / p->steps_per_epoch + 1;
  Outcome outcome;
  ampc_status status = run_step(&run->trainer, &outcome);
  if (status == AMPC_OK) {
    note_step(p, outcome);
    ExitStatus kept = keep_failure(&run->request->failure, &run->trainer, p);
    return kept == EXIT_OK ? log_step(&run->request->log, p->step, epoch, outcome) : kept;
  }
  settle_progress(p);
  report(status);
  report_note(run->request->model.path, "that was in step %" PRId64 "%s", p->step + 1,
              rows < run->data.batching.size ? ", whose batch is not full; see --drop-last" : "");
  return EXIT_BAD_INPUT;
}

// The log goes first, so that it always reaches as far as the checkpoint.
static ExitStatus save(Run *run) {
  ExitStatus status = sync_log(&run->request->log);
  return status == EXIT_OK ? write_checkpoint(run->checkpoint, &run->trainer) : status;
}

static ExitStatus take_steps(Run *run) {
  Progress *p = &run->progress;
  int interval = run->request->checkpoint_steps;
  ExitStatus status = EXIT_OK;
  start_progress(p);
  double saved = seconds_now();
  for (bool is_last = p->step == p->steps; !is_last && status == EXIT_OK;) {
    status = take_step(run);
    is_last = p->step == p->steps || caught_signal;
    bool is_due =
        interval ? p->step % interval == 0 : seconds_now() - saved >= seconds_between_checkpoints;
    if (status == EXIT_OK && (is_last || is_due)) {
      status = save(run);
      saved = seconds_now();
    }
  }
  settle_progress(p);
  return status;
}

static ExitStatus train(Run *run) {
  Request *request = run->request;
  const Progress *p = &run->progress;
  ExitStatus status = open_log(&request->log, p->step);
  handle_signal(SIGINT, catch_signal);
  handle_signal(SIGTERM, catch_signal);
  if (status == EXIT_OK)
    status = take_steps(run);
  if (status == EXIT_OK && p->step < p->steps) {
    report_note(request->checkpoint, "stopped after step %" PRId64 "; the same command resumes",
                p->step);
    return status;
  }
  if (status == EXIT_OK)
    status = write_weights(request->output, &run->trainer);
  if (status == EXIT_OK)
    report_note(request->output, "the weights after %" PRId64 " steps, %" PRId64 " of them skipped",
                p->step, p->skipped);
  return status;
}

ExitStatus run_train(Pool *pool, Arguments *arguments) {
  Request request = {.model = model_for_arguments(pool, arguments), .settings = no_settings(pool)};
  ExitStatus status = read_request(pool, arguments, &request);
  if (status == EXIT_OK && request.wants_help)
    print_help();
  if (status != EXIT_OK || request.wants_help)
    return status;
  Run run = {.request = &request};
  status = prepare(pool, &run);
  if (status == EXIT_OK)
    status = train(&run);
  close_log(&request.log);
  stop_trainer(&run.trainer);
  unload_model(&request.model);
  // Ending by the signal tells a shell to stop its script too.
  if (caught_signal)
    end_by_signal(caught_signal);
  return status;
}
