// The parts of ampc_tune. docs/tune.md describes the search.
#ifndef AMPC_ANALYSIS_TUNE_TUNE_H
#define AMPC_ANALYSIS_TUNE_TUNE_H

#include "ampc/analysis.h"
#include "analysis/compare.h"
#include "analysis/trial.h"
#include "report/report.h"

// The ops of one line in one module, which are the least that a pattern can select.
typedef struct {
  Origin origin;
  Nodes nodes;    // As parsed, without those that only move data.
  int role;       // Shared with the same line in the other layers. Below the number of sites.
  int position;   // In Tuner.low_sites, or -1 if nothing is rounded here as the model is written.
  double flops;   // Of its 16-bit products, on the first batch.
  double work;    // Those, and the 16-bit elements that it makes.
  bool is_kept;   // In float32, by the search.
  bool in_region; // A disabled one.
} Site;

typedef LIST(Site *) Sites;

// Neighbours in Tuner.low_sites, whose sensitivity was measured together.
typedef struct {
  int first, end;
  double work;
  double error; // With only these rounded.
} Group;

typedef enum {
  REGION_UNTRIED,
  REGION_NEEDED,
  REGION_CASTS_NEEDED, // Its casts to float32 are needed, and are enough.
  REGION_TYPE_NEEDED,  // Not its accuracy, but later code needs its results to be float32.
  REGION_NEEDLESS,
} Verdict;

// A disabled region of the source, in all the layers that run it.
typedef struct {
  Location place;
  Sites sites;
  Verdict verdict;
  double error;        // Without it and its casts. NaN if no such model compiles.
  const char *refusal; // Why the model does not even compile without it, or NULL.
  Strings patterns;    // For ignore_regions, if the policy leaves it out.
} Region;

// Options that give each op a type, and what they were measured to do.
typedef struct {
  const char *name;
  Options options;
  double error;
  bool is_mixed;    // Some value is 16-bit.
  double low_share; // Of the FLOPs of products. NaN if there are none.
  double seconds;   // For all batches, or 0 if it was not timed.
  Trial *trial;     // Open only if it is within the budget and is to be timed.
} Assignment;

typedef struct {
  Context *cx;
  const ampc_module *module;
  ampc_tune_options request;
  LIST(Tensors) batches, references;
  int64_t *symbols; // Their values in the first batch.
  double loss_scale;
  Options written; // Where the search starts.
  DType low;

  Sites sites, low_sites; // The second are in the order of their roles.
  Map sites_by_place;
  LIST(Region) regions;
  LIST(Group) groups; // The most error for the least work first.

  LIST(Assignment *) finalists;
  Assignment *float32, *lowest, *chosen; // The last two are NULL if nothing fits the budget.

  struct {
    const char *name;
    double from, to;
    int steps, done;
  } stage;
} Tuner;

static inline bool is_within(const Tuner *t, double error) { return error <= t->request.tolerance; }
static inline bool is_timed(const Tuner *t) { return t->written.target == TARGET_CPU; }

// ---- sites.c ----

// Sets the sites and the regions from the function as it was parsed, and as autocast leaves it.
void find_sites(Tuner *t, const Graph *parsed, const Graph *typed);
Site *site_at(const Tuner *t, Origin origin); // NULL if there is none.
bool only_moves_data(const Node *node);
bool has_low_value(const Block *typed);
double low_share(const Tuner *t, const Graph *typed);

// ---- patterns.c. These give few, readable patterns that spare the other sites if they can. ----

Strings patterns_of_kept_sites(const Tuner *t);
Strings patterns_of_region(const Tuner *t, const Region *region);

// ---- measure.c ----

// Spreads the progress from `from` to `to` over about so many steps.
void begin_stage(Tuner *t, const char *name, double from, double to, int steps);
void finish_step(Tuner *t);

void run_reference(Tuner *t);
void settle_loss_scale(Tuner *t, Trial *trial);

// The error that the budget limits, and the relative error, which differ if there is a metric.
typedef struct {
  double error, relative;
} Errors;

Trial *with_gradients(const Tuner *t, Trial *trial); // If they are asked for.
Errors measure_errors(Tuner *t, Trial *trial, Tensors more_inputs);
Options rounding_exactly(const Options *options);

// Compiles and runs the options. Those that do not compile have an infinite error.
Assignment *try_assignment(Tuner *t, const char *name, const Options *options);
void discard_assignment(Assignment *assignment);

// As trial_open_edited, but NULL if the types do not agree. ampc_last_error() then says how.
Trial *open_if_valid(const Tuner *t, const Options *options, GraphEdit *edit, void *data);

double *seconds_by_role(Tuner *t, const Assignment *assignment);
void time_finalists(Tuner *t);

// ---- simulation.c ----

// The function as it is written, in float32, with a switch for the rounding at each low site.
typedef struct Simulation Simulation;

Simulation *open_simulation(Tuner *t);
void close_simulation(Simulation *simulation);
Errors simulate_only(Simulation *simulation, Group group);
Errors simulate_unkept(Simulation *simulation);

// ---- search.c ----

Options with_kept_sites(const Tuner *t, const Options *options);

// Keeps as little in float32 as the budget allows. NULL if even keeping all is too little.
Assignment *find_lowest(Tuner *t);

// ---- regions.c ----

// Gives each region its verdict. Returns `base` without the needless ones, or `base` itself.
Assignment *try_regions(Tuner *t, Assignment *base);

// ---- report.c ----

void write_tuning(Report *report, const Tuner *t);

#endif
