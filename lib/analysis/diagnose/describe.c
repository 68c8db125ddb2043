// Writes a diagnosis as text and as JSON.
#include "analysis/diagnose/diagnosis.h"

#include <inttypes.h>
#include <math.h>

static const char *const verdict_names[] = {"sound", "bad_data", "fails_in_f32", "precision"};
static const char *const fault_names[] = {"overflow", "nan", "underflow", "inaccuracy"};

static const char *module_of(const Probe *probe) {
  return probe->origin.module && *probe->origin.module ? probe->origin.module : NULL;
}

// The f16 value that comes nearest to overflowing, or NULL. Masks are left out.
static const Probe *largest_value(const Diagnosis *d) {
  const Probe *largest = NULL;
  FOR_EACH (probe, d->probes)
    if (probe->dtype == DTYPE_F16 && !probe->argument && probe->seen.least > -0x1p15 &&
        !count_nonfinite(probe->seen.mixed) &&
        (!largest || largest_magnitude(&probe->seen) > largest_magnitude(&largest->seen)))
      largest = probe;
  return largest;
}

// ---- Text ----

static const char *subject_text(Context *cx, const Probe *probe) {
  const char *op = probe->origin.op;
  if (probe->argument)
    return probe->argument;
  if (probe->is_backward)
    return format_string(cx, "the backward of '%s'", op);
  const Probe *source = probe->operands.count ? probe->operands.items[0] : NULL;
  if (probe->is_inserted_cast && source && source->argument)
    return format_string(cx, "the cast of %s for '%s'", source->argument, op);
  return format_string(cx, probe->is_inserted_cast ? "a cast for '%s'" : "'%s'", op);
}

static void quote(Report *report, const Probe *probe) {
  const char *module = module_of(probe);
  if (probe->origin.location.file)
    report_quote(report, 2, probe->origin.location,
                 module ? format_string(report->cx, "in %s", module) : NULL);
  else
    report_line(report, 2, "In %s, at no line of your source",
                module ? format_string(report->cx, "the module '%s'", module) : "the model");
}

static const char *share_text(Context *cx, int64_t part, const Comparison *seen) {
  return format_string(cx, "%" PRId64 " of %s", part, count_text(cx, seen->count, "value"));
}

static const char *range_text(Context *cx, const Comparison *seen) {
  if (seen->least > seen->most)
    return "none is finite";
  if (seen->least == seen->most)
    return format_string(cx, "%s %.4g", seen->count == 1 ? "it is" : "they are", seen->most);
  return format_string(cx, "they run from %.4g to %.4g", seen->least, seen->most);
}

static const char *errors_text(const Diagnosis *d, Judgement j) {
  const char *results = j.result_error == INFINITY
                            ? "the results are not finite"
                            : format_string(d->cx, "the results are off by %.2g", j.result_error);
  if (!d->has_backward)
    return results;
  if (j.gradient_error == INFINITY)
    return format_string(d->cx, "%s, and the gradients are not finite", results);
  return format_string(d->cx, "%s, and the gradients are off by %.2g", results, j.gradient_error);
}

static void describe_sound(Report *report, const Diagnosis *d) {
  report_paragraph(report, 0, "No fault: %s, relative to float32. The tolerance is %g.",
                   errors_text(d, d->judgement), d->settings.tolerance);
  const Probe *largest = largest_value(d);
  if (!largest)
    return;
  report_gap(report);
  report_paragraph(report, 2, "f16 ends at 65504. The largest value is %.4g, in %s:",
                   largest_magnitude(&largest->seen), subject_text(d->cx, largest));
  quote(report, largest);
}

static void describe_f32_fault(Report *report, const Diagnosis *d) {
  const Probe *probe = d->fault.probe;
  const Comparison *seen = &probe->seen;
  const char *subject = subject_text(d->cx, probe);
  bool is_nan = d->fault.kind == FAULT_NAN;
  if (probe->argument)
    report_paragraph(report, 0, "Bad data: %s holds %s. Precision is not the cause.", subject,
                     is_nan ? "NaN" : "infinity");
  else
    report_paragraph(report, 0, "The model fails in float32 too: %s gives %s.", subject,
                     is_nan ? "NaN" : "infinity");
  report_gap(report);
  if (!probe->argument)
    quote(report, probe);
  report_paragraph(report, 2, "Not finite: %s.%s",
                   share_text(d->cx, count_nonfinite(seen->exact), seen),
                   seen->least > seen->most
                       ? ""
                       : format_string(d->cx, " As for the rest, %s.", range_text(d->cx, seen)));
  FOR_EACH (operand, probe->operands)
    report_paragraph(report, 2, "Its operand is from %s, where %s.", subject_text(d->cx, operand),
                     range_text(d->cx, &operand->seen));
  if (probe->argument && probe->is_backward)
    report_paragraph(report, 2, "It comes from outside the model: look at the loss and its scale.");
}

static void describe_precision_fault(Report *report, const Diagnosis *d) {
  static const char *const verbs[] = {"overflows", "gives NaN", "flushes values to zero",
                                      "loses its accuracy"};
  Context *cx = d->cx;
  const Probe *probe = d->fault.probe;
  const Comparison *seen = &probe->seen;
  const char *dtype = dtype_name(probe->dtype), *range = range_text(cx, seen);
  Limits limits = limits_of(probe->dtype);
  report_paragraph(report, 0, "Precision fault: %s %s%s.", subject_text(cx, probe),
                   verbs[d->fault.kind],
                   dtype_is_low(probe->dtype) ? format_string(cx, " in %s", dtype) : "");
  report_gap(report);
  quote(report, probe);
  if (d->fault.kind == FAULT_UNDERFLOW)
    report_paragraph(
        report, 2, "Flushed: %s. In float32 %s, but %s loses digits below %.2g and ends at %.2g.",
        share_text(cx, seen->flushed, seen), range, dtype, limits.least_normal, limits.least);
  else if (d->fault.kind == FAULT_INACCURACY)
    report_paragraph(report, 2,
                     "Its operands are off by %.2g, and its values by %.2g. In float32 %s.",
                     operand_error(probe), relative_error(seen->squares), range);
  else
    report_paragraph(report, 2, "Not finite: %s. In float32 %s%s.",
                     share_text(cx, count_nonfinite(seen->lost), seen), range,
                     exceeds_type(seen, probe->dtype)
                         ? format_string(cx, ", but %s ends at %g", dtype, limits.largest)
                         : "");
}

static void describe_consequence(Report *report, const Diagnosis *d) {
  const Probe *probe = d->fault.consequence;
  report_gap(report);
  if (d->verdict == VERDICT_BAD_DATA)
    report_paragraph(report, 2, "It enters at '%s':", probe->origin.op);
  else
    report_paragraph(report, 2, "That leads to %s in %s:",
                     probe->seen.mixed.nans || probe->seen.exact.nans ? "NaN" : "infinity",
                     subject_text(d->cx, probe));
  quote(report, probe);
}

static void describe_effect(Report *report, const Diagnosis *d) {
  const Result *first = NULL;
  int vanished = 0;
  for (int i = 0; i < d->results.count; i++)
    if (d->results.items[i].has_vanished && !vanished++)
      first = &d->results.items[i];
  report_gap(report);
  Text loss = {0};
  if (first)
    text_append(d->cx, &loss, " The gradient of '%s' has lost over half its norm.", first->name);
  if (vanished > 1)
    text_append(d->cx, &loss, " So %s %s.", vanished > 2 ? "have" : "has",
                count_text(d->cx, vanished - 1, "other"));
  report_paragraph(report, 2, "In the end %s.%s", errors_text(d, d->judgement),
                   first ? loss.items : "");
}

static void describe_cure(Report *report, const Diagnosis *d) {
  const Cure *cure = &d->cure;
  const char *trials = count_text(d->cx, d->trials, "trial");
  report_heading(report, "Cure");
  if (!cure->is_found && cure->is_complete) {
    report_paragraph(report, 2,
                     "None: the fault stays with every op in keep_f32, which does not undo the "
                     "model's own casts, such as x.half(), or widen 16-bit weights.");
    return;
  }
  if (!cure->is_found) {
    report_paragraph(report, 2, "None was found within the limit of %s.", trials);
    return;
  }
  report_line(report, 2, "keep_f32:");
  FOR_EACH (pattern, cure->keep_f32)
    report_line(report, 4, "%s", pattern);
  report_paragraph(report, 2, "In a run with that, %s. %s", errors_text(d, cure->judgement),
                   cure->is_complete
                       ? "No pattern can be left out."
                       : format_string(d->cx, "Less may do: the limit was %s.", trials));
}

static void describe_scales(Report *report, const Diagnosis *d) {
  Scales scales = d->scales;
  double given = d->settings.loss_scale;
  report_heading(report, "Loss scale");
  if (!scales.is_found) {
    report_paragraph(report, 2, "No power of two gives gradients that are finite and accurate.");
    return;
  }
  const char *remark = given < ldexp(1, scales.lowest)    ? ", which is too small"
                       : given > ldexp(1, scales.highest) ? ", which is too large"
                                                          : "";
  report_paragraph(report, 2, "%scales from 2^%d to 2^%d fit. This run had %g%s.",
                   scales.needs_cure ? "With the cure, s" : "S", scales.lowest, scales.highest,
                   given, remark);
  if (d->verdict == VERDICT_PRECISION && !scales.needs_cure)
    report_paragraph(report, 2, "Any of them cures the fault with no keep_f32.");
}

// ---- JSON ----

static json_t *put_probe(Report *report, json_t *parent, const char *key, const Probe *probe) {
  Context *cx = report->cx;
  json_t *object = json_put(cx, parent, key, probe ? json_object() : json_null());
  if (!probe)
    return object;
  const Comparison *seen = &probe->seen;
  json_put_text(cx, object, "op", probe->origin.op);
  json_put_text(cx, object, "pass", probe->is_backward ? "backward" : "forward");
  json_put_text(cx, object, "module", module_of(probe));
  json_put_place(report, object, probe->origin.location);
  json_put_text(cx, object, "dtype", dtype_name(probe->dtype));
  bool has_range = seen->least <= seen->most;
  json_put(cx, object, "min", has_range ? json_number(seen->least) : json_null());
  json_put(cx, object, "max", has_range ? json_number(seen->most) : json_null());
  json_put(cx, object, "elements", json_integer(seen->count));
  json_put(cx, object, "nans", json_integer(seen->mixed.nans));
  json_put(cx, object, "infinities", json_integer(seen->mixed.above + seen->mixed.below));
  json_put(cx, object, "flushed", json_integer(seen->flushed));
  json_put(cx, object, "error", json_number(relative_error(seen->squares)));
  return object;
}

static void put_errors(const Diagnosis *d, json_t *object, Judgement j) {
  json_put(d->cx, object, "result_error", json_number(j.result_error));
  json_put(d->cx, object, "gradient_error",
           d->has_backward ? json_number(j.gradient_error) : json_null());
}

static void put_fault(Report *report, const Diagnosis *d) {
  Fault fault = d->fault;
  // Bad data has no line but that of the op which reads it.
  bool is_data = d->verdict == VERDICT_BAD_DATA;
  json_t *object = put_probe(report, report->json, "fault",
                             is_data && fault.consequence ? fault.consequence : fault.probe);
  if (fault.probe) {
    json_put_text(d->cx, object, "kind", fault_names[fault.kind]);
    json_put_text(d->cx, object, "argument", fault.probe->name);
  }
  put_probe(report, report->json, "consequence", is_data ? NULL : fault.consequence);
}

static void put_remedies(json_t *root, const Diagnosis *d) {
  Context *cx = d->cx;
  json_t *cure = json_put(cx, root, "cure", d->cure.is_found ? json_object() : json_null());
  if (d->cure.is_found) {
    json_t *patterns = json_put(cx, cure, "keep_f32", json_array());
    FOR_EACH (pattern, d->cure.keep_f32)
      json_push(cx, patterns, json_text(cx, pattern));
    json_put(cx, cure, "minimal", json_boolean(d->cure.is_complete));
    put_errors(d, cure, d->cure.judgement);
  }
  json_put(cx, root, "trials", json_integer(d->trials));
  json_t *scales =
      json_put(cx, root, "loss_scales", d->scales.is_found ? json_object() : json_null());
  if (d->scales.is_found) {
    json_put(cx, scales, "min", json_number(ldexp(1, d->scales.lowest)));
    json_put(cx, scales, "max", json_number(ldexp(1, d->scales.highest)));
    json_put(cx, scales, "needs_cure", json_boolean(d->scales.needs_cure));
  }
}

static void write_json(Report *report, const Diagnosis *d) {
  json_t *root = report->json;
  json_put_text(d->cx, root, "verdict", verdict_names[d->verdict]);
  json_put(d->cx, root, "tolerance", json_number(d->settings.tolerance));
  json_put(d->cx, root, "loss_scale", json_number(d->settings.loss_scale));
  put_errors(d, root, d->judgement);
  put_fault(report, d);
  put_probe(report, root, "largest", d->verdict == VERDICT_SOUND ? largest_value(d) : NULL);
  put_remedies(root, d);
}

void describe_diagnosis(Report *report, const Diagnosis *d) {
  if (d->verdict == VERDICT_SOUND)
    describe_sound(report, d);
  else if (d->verdict == VERDICT_PRECISION)
    describe_precision_fault(report, d);
  else
    describe_f32_fault(report, d);
  if (d->fault.consequence)
    describe_consequence(report, d);
  if (d->verdict == VERDICT_PRECISION) {
    describe_effect(report, d);
    describe_cure(report, d);
  }
  if (d->scales.is_relevant)
    describe_scales(report, d);
  write_json(report, d);
}
