// Loads the passes of --load-pass. A plugin stays loaded until the command ends.
#include "opt.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

static const char descriptor[] = "ampc_pass_plugin";

const PluginPass *find_plugin_pass(const PluginPass *passes, const char *name) {
  while (passes && strcmp(passes->pass->name, name) != 0)
    passes = passes->next;
  return passes;
}

static ExitStatus check_version(const char *path, const ampc_plugin *plugin) {
  if (plugin->version == AMPC_PASS_VERSION)
    return EXIT_OK;
  return report_error(path,
                      "it was built for version %d of ampc/pass.h, and this ampc has version %d; "
                      "build it again with this ampc's headers",
                      plugin->version, AMPC_PASS_VERSION);
}

// A plugin for a newer ampc may call what this one lacks, and its version is then the better clue.
static ExitStatus explain_refusal(Pool *pool, const char *path, const char *file) {
  const char *cause = pool_format(pool, "%s", dlerror());
  size_t length = strlen(file);
  if (strncmp(cause, file, length) == 0 && cause[length] == ':')
    cause += length + strlen(": ");
  void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  const ampc_plugin *plugin = library ? dlsym(library, descriptor) : NULL;
  if (plugin && check_version(path, plugin) != EXIT_OK)
    return EXIT_BAD_INPUT;
  return report_error(path, "cannot load it as a plugin: %s", cause);
}

static bool is_flag_name(const char *name) {
  return name && *name && *name != '-' &&
         !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

static ExitStatus add_pass(Pool *pool, const char *path, const ampc_pass *pass,
                           bool (*is_taken)(const char *flag), PluginPass **passes) {
  if (!is_flag_name(pass->name))
    return report_error(path,
                        "a pass cannot be named '%s'; use lower-case letters, digits and "
                        "hyphens, as in my-pass",
                        pass->name ? pass->name : "");
  if (!pass->run)
    return report_error(path, "its pass '%s' has no function to run", pass->name);
  if (is_taken(pool_format(pool, "--%s", pass->name)))
    return report_error(path, "its pass '%s' clashes with ampc's own --%s; rename it", pass->name,
                        pass->name);
  const PluginPass *other = find_plugin_pass(*passes, pass->name);
  if (other && other->pass == pass) // The same library, named twice.
    return EXIT_OK;
  if (other)
    return report_error(path, "its pass '%s' clashes with one in %s; rename it", pass->name,
                        other->path);
  while (*passes)
    passes = &(*passes)->next;
  *passes = NEW_ARRAY(pool, PluginPass, 1);
  **passes = (PluginPass){.pass = pass, .path = path};
  return EXIT_OK;
}

ExitStatus load_plugin(Pool *pool, const char *path, bool (*is_taken)(const char *flag),
                       PluginPass **passes) {
  // Without a slash, the loader would search the system's libraries instead.
  const char *file = strchr(path, '/') ? path : pool_format(pool, "./%s", path);
  if (access(file, R_OK) != 0)
    return report_error(path, "cannot read: %s", strerror(errno));
  void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return explain_refusal(pool, path, file);
  const ampc_plugin *plugin = dlsym(library, descriptor);
  if (!plugin)
    return report_error(path,
                        "this library is no plugin: it does not use AMPC_PLUGIN of ampc/pass.h");
  ExitStatus status = check_version(path, plugin);
  for (size_t i = 0; status == EXIT_OK && i < plugin->pass_count; i++)
    status = add_pass(pool, path, &plugin->passes[i], is_taken, passes);
  return status;
}
