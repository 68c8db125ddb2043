// The steps of ampc_diagnose. docs/diagnose.md describes what they find.
#ifndef AMPC_ANALYSIS_DIAGNOSE_DIAGNOSIS_H
#define AMPC_ANALYSIS_DIAGNOSE_DIAGNOSIS_H

#include "ampc/analysis.h"
#include "analysis/compare.h"
#include "analysis/trial.h"
#include "report/report.h"

// ---- The state ----

// An argument, or a result of an op. Probes are in the order of execution.
typedef struct Probe Probe;
struct Probe {
  int index;
  DType dtype;
  const char *name;     // That of an argument. NULL for an op, as is the next.
  const char *argument; // As in "the input 'x'".
  Op op;
  Origin origin;
  bool is_backward, is_inserted_cast;
  bool is_copy; // It has its operand's elements, and so its comparison.
  LIST(Probe *) operands;
  Comparison seen;
};

typedef struct {
  const char *name;
  bool is_gradient;
  bool has_vanished; // A gradient that must be accurate by itself, however small it is.
  const DLTensor *exact;
  const Probe *probe; // NULL for a constant.
} Result;

// How the results of one run compare with the exact ones.
typedef struct {
  bool is_finite, is_sound;
  bool loses_gradient; // One has vanished. If it had not at first, that is for the scale to cure.
  double result_error, gradient_error; // The worst result's, and that of all gradients together.
  bool *is_faulty;                     // By result.
} Judgement;

typedef enum { VERDICT_SOUND, VERDICT_BAD_DATA, VERDICT_FAILS_IN_F32, VERDICT_PRECISION } Verdict;
typedef enum { FAULT_OVERFLOW, FAULT_NAN, FAULT_UNDERFLOW, FAULT_INACCURACY } FaultKind;

typedef struct {
  FaultKind kind;
  const Probe *probe;       // Where it began. That is an argument for bad data.
  const Probe *consequence; // The op that first reads bad data, or first gives NaN. May be NULL.
} Fault;

typedef struct {
  bool is_found;
  bool is_complete; // The search ended before it ran out of trials.
  Strings keep_f32;
  Judgement judgement;
} Cure;

typedef struct {
  bool is_relevant, is_found, needs_cure;
  int lowest, highest; // Powers of two.
} Scales;

typedef struct {
  Context *cx;
  const ampc_module *module;
  Tensors inputs;
  ampc_diagnose_options settings;

  bool has_backward;
  LIST(Probe *) probes;
  LIST(Result) results;
  Judgement judgement;

  Verdict verdict;
  Fault fault;
  Cure cure;
  int trials;
  Scales scales;
} Diagnosis;

// ---- observe.c ----

// The model as it is diagnosed, with its backward and with more patterns for keep_f32.
Trial *open_variant(const Diagnosis *d, Context *cx, Strings keep_f32);

// Runs each op beside its float32 form. Sets the probes, the results and their judgement.
void observe(Diagnosis *d);

// ---- judge.c ----

void note_vanished_gradients(Diagnosis *d);
Judgement judge(const Diagnosis *d, Tensors results, double loss_scale);
bool fails_in_f32(const Result *result);

// ---- blame.c, cure.c, scales.c and describe.c ----

void find_fault(Diagnosis *d); // Sets the verdict too.
double operand_error(const Probe *probe);
void find_cure(Diagnosis *d);
void find_scales(Diagnosis *d);
void describe_diagnosis(Report *report, const Diagnosis *d);

#endif
