// Reads and writes policy files, which docs/policy-files.md describes.
#ifndef AMPC_IR_POLICY_FILE_H
#define AMPC_IR_POLICY_FILE_H

#include "ir/options.h"

// Each sets the options that the file holds, except a dtype where one is set already.
void read_policy_file(Context *cx, Options *options, const char *path);
void read_policy_text(Context *cx, Options *options, const char *file, const char *text,
                      size_t size);

// The file that gives these options again. Each string of `comment` is a line.
const char *policy_file_text(Context *cx, const Options *options, Strings comment);

#endif
