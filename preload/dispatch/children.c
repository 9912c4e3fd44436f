#include "children.h"

#include "base/arith.h"
#include "base/array.h"
#include "base/text.h"
#include "device/cuda/load.h"
#include "ledger/internal.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static char preload[PATH_MAX];
/* Copies, since a program may write its title over the originals. Those of `run` come first, and
 * then those of a lease from the environment. */
static ARRAY(char *) variables;
static size_t run_count;

static const char *const size_prefixes[] = {"VRAMLET_VRAM=", "CUDA_DEVICE_MEMORY_LIMIT"};

static bool starts_with_any(const char *entry, const char *const *prefixes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strncmp(entry, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static void keep(char *entry)
{
    if (entry && !ARRAY_PUSH(&variables, entry))
        free(entry);
}

static void keep_all(const char *const *prefixes, size_t count)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (starts_with_any(*entry, prefixes, count))
            keep(strdup(*entry));
}

static const char *own_entry(const char *name)
{
    for (size_t i = 0; i < variables.count; i++)
        if (environment_has_name(variables.items[i], name))
            return variables.items[i];
    return NULL;
}

static void keep_run_variables(void)
{
    static const char *const names[] = {JOB_VARIABLE "=", CARDS_VARIABLE "=",
                                        "VRAMLET_LEASE_ID=", "VRAMLET_DIR=", "VRAMLET_CONFIG="};
    static const char *const of_cards[] = {"CUDA_DEVICE_ORDER="};
    static const char *const of_host[] = {"VRAMLET_DEVICE="};
    keep_all(names, COUNT_OF(names));
    const char *cards = environment_find(environ, CARDS_VARIABLE);
    char *mask;
    if (cards && own_entry(JOB_VARIABLE) &&
        asprintf(&mask, "CUDA_VISIBLE_DEVICES=%s", cards) >= 0) {
        keep(mask);
        keep_all(*cards ? of_cards : of_host, 1);
    }
}

static void keep_lease_variables(void)
{
    static const char *const names[] = {(STAMP_VARIABLE "="),
                                        "VRAMLET_GROUP=",
                                        "VRAMLET_NAME=",
                                        "VRAMLET_TIMEOUT=",
                                        "CUDA_DEVICE_MEMORY_SHARED_CACHE=",
                                        (COMMAND_VARIABLE "=")};
    keep_all(size_prefixes, COUNT_OF(size_prefixes));
    keep_all(names, COUNT_OF(names));
}

/* The loader keeps the path as it was given, which may be relative. */
static void find_own_path(void)
{
    Dl_info own;
    const char *name = dladdr(preload, &own) ? strrchr(own.dli_fname, '/') : NULL;
    if (!name || *own.dli_fname == '/') {
        text_copy(preload, sizeof preload, name ? own.dli_fname : "");
        return;
    }
    if (getcwd(preload, sizeof preload))
        text_append(preload, sizeof preload, "/%s", own.dli_fname);
}

/* Ollama starts its runners by system calls of its own, so a server that was given the preload
 * directly passes OLLAMA_VULKAN=0 to nobody. The runners have a switch too. */
static void keep_ollama_runner_on_cuda(void)
{
    const char *program = (const char *)getauxval(AT_EXECFN);
    if (program && strstr(program, "/lib/ollama/"))
        setenv("GGML_VK_VISIBLE_DEVICES", "-1", 1);
}

void children_load(void)
{
    find_own_path();
    keep_ollama_runner_on_cuda();
    keep_run_variables();
    run_count = variables.count;
    keep_lease_variables();
}

const char *children_preload_path(void)
{
    return preload;
}

static bool has_other_size(char *const *given)
{
    for (; given && *given; given++) {
        if (starts_with_any(*given, size_prefixes, COUNT_OF(size_prefixes))) {
            const char *own = own_entry(*given);
            if (!own || strcmp(own, *given) != 0)
                return true;
        }
    }
    return false;
}

bool children_plan(char *const *given, job_environment *out)
{
    const char *job = environment_find(given, JOB_VARIABLE);
    /* An empty variable is a deliberate way out. After a chroot the preload may be out of reach. */
    if ((job && !*job) || access(preload, R_OK) != 0)
        return false;
    /* Another job or another size comes with its own variables, and lacks ours on purpose. */
    const char *own = own_entry(JOB_VARIABLE);
    size_t first = job && (!own || strcmp(job, strchr(own, '=') + 1) != 0) ? run_count : 0;
    size_t end = has_other_size(given) ? run_count : variables.count;
    *out = (job_environment){preload, end ? variables.items + first : NULL, end - first};
    return true;
}

/* For a sanitized program that is given the preload directly. One with defaults of its own hides
 * this, and has ASAN_OPTIONS from its parent. */
// NOLINTBEGIN(bugprone-reserved-identifier)
VRL_API const char *__asan_default_options(void);

__attribute__((no_sanitize("address", "thread", "undefined"))) const char *
__asan_default_options(void)
{
    return SANITIZER_OPTION;
}
// NOLINTEND(bugprone-reserved-identifier)
