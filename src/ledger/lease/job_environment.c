#include "ledger/lease/job_environment.h"

#include <string.h>

/* The variables whose values are changed, and not only supplied. */
#define PRELOAD_VARIABLE "LD_PRELOAD"
#define SEARCH_VARIABLE "LD_LIBRARY_PATH"
#define SANITIZER_VARIABLE "ASAN_OPTIONS"
#define OLLAMA_VARIABLE "OLLAMA_VULKAN"
#define CHANGED_VARIABLES 4
/* For their names, separators and fixed values. */
#define FIXED_TEXT_BYTES 128

bool environment_has_name(const char *entry, const char *name)
{
    size_t length = strcspn(name, "=");
    return strncmp(entry, name, length) == 0 && entry[length] == '=';
}

/* The last one, which is what the loader takes. */
const char *environment_find(char *const *entries, const char *name)
{
    const char *value = NULL;
    for (; entries && *entries; entries++)
        if (environment_has_name(*entries, name))
            value = strchr(*entries, '=') + 1;
    return value;
}

static const char *value_or_empty(char *const *entries, const char *name)
{
    const char *value = environment_find(entries, name);
    return value ? value : "";
}

static size_t count_slots(const job_environment *self, char *const *given)
{
    size_t count = 0;
    while (given && given[count])
        count++;
    return count + self->default_count + CHANGED_VARIABLES + 1;
}

size_t job_environment_bytes(const job_environment *self, char *const *given)
{
    return count_slots(self, given) * sizeof(char *) + FIXED_TEXT_BYTES + strlen(self->preload) +
           strlen(value_or_empty(given, PRELOAD_VARIABLE)) +
           strlen(value_or_empty(given, SEARCH_VARIABLE)) +
           strlen(value_or_empty(given, SANITIZER_VARIABLE));
}

typedef struct builder {
    char *const *given;
    char **entries; /* the new ones, so far */
    size_t count;
    char *entry; /* the one that is being written */
    char *end;
} builder;

static void begin_entry(builder *self, const char *name)
{
    self->entry = self->end;
    self->end = stpcpy(stpcpy(self->end, name), "=");
}

static void add_item(builder *self, const char *item, size_t length)
{
    if (length == 0)
        return;
    if (self->end != strchr(self->entry, '=') + 1)
        *self->end++ = ':';
    self->end = mempcpy(self->end, item, length);
    *self->end = '\0';
}

static void end_entry(builder *self)
{
    self->entries[self->count++] = self->entry;
    self->end++;
}

static bool is_text(const char *item, size_t length, const char *text, size_t text_length)
{
    return length == text_length && memcmp(item, text, length) == 0;
}

static bool is_file_named(const char *path, size_t length, const char *name)
{
    const char *slash = memrchr(path, '/', length);
    const char *start = slash ? slash + 1 : path;
    return is_text(start, length - (size_t)(start - path), name, strlen(name));
}

bool environment_is_our_preload(const char *path, size_t length)
{
    return is_file_named(path, length, PRELOAD_NAME) ||
           is_file_named(path, length, GATED_PRELOAD_NAME);
}

static void add_search_folder(builder *self, const char *folder, size_t folder_length)
{
    const char *list = value_or_empty(self->given, SEARCH_VARIABLE);
    for (const char *item = list; *item; item += *item != '\0') {
        size_t length = strcspn(item, ":;");
        if (is_text(item, length, folder, folder_length))
            return;
        item += length;
    }
    begin_entry(self, SEARCH_VARIABLE);
    add_item(self, list, strlen(list));
    add_item(self, folder, folder_length);
    end_entry(self);
}

/* Exactly one of ours stays, since a second would charge everything twice. It goes last, so that
 * the user's own interposers still see the program's calls, but ahead of libc if that is listed. */
static void add_preload(builder *self, const char *path)
{
    const char *name = strrchr(path, '/') + 1;
    bool needs_gate = strcmp(name, GATED_PRELOAD_NAME) == 0;
    bool is_searched = strchr(path, ' '); /* LD_PRELOAD splits at spaces */
    const char *own = is_searched ? name : path;
    bool is_present = false;
    bool is_changed = false;
    begin_entry(self, PRELOAD_VARIABLE);
    for (const char *item = value_or_empty(self->given, PRELOAD_VARIABLE); *item;) {
        size_t length = strcspn(item, ": ");
        if (!is_present && (is_file_named(item, length, "libc.so.6") ||
                            is_file_named(item, length, "libdl.so.2"))) {
            add_item(self, own, strlen(own));
            is_present = is_changed = true;
        }
        bool is_gated = is_file_named(item, length, GATED_PRELOAD_NAME);
        bool is_ours =
            environment_is_our_preload(item, length) || is_file_named(item, length, name);
        /* A relative path breaks when the program changes its directory. */
        bool will_load =
            *item == '/' || (is_searched && !memchr(item, '/', length)) || is_gated > needs_gate;
        if (is_ours && (is_present || !will_load || is_gated < needs_gate)) {
            is_changed = true;
        } else {
            add_item(self, item, length);
            is_present |= is_ours;
        }
        item += length + (item[length] != '\0');
    }
    if (!is_present)
        add_item(self, own, strlen(own));
    if (is_changed || !is_present)
        end_entry(self);
    else
        self->end = self->entry;
    if (is_searched)
        add_search_folder(self, path, (size_t)(name - 1 - path));
}

static void allow_sanitizer(builder *self)
{
    const char *options = value_or_empty(self->given, SANITIZER_VARIABLE);
    if (strstr(options, SANITIZER_OPTION))
        return;
    begin_entry(self, SANITIZER_VARIABLE);
    add_item(self, options, strlen(options));
    add_item(self, SANITIZER_OPTION, strlen(SANITIZER_OPTION));
    end_entry(self);
}

/* Ollama finds the cards that CUDA hides from it through Vulkan, and uses them with no cap. */
static void keep_ollama_on_cuda(builder *self)
{
    if (strcmp(value_or_empty(self->given, OLLAMA_VARIABLE), "0") == 0)
        return;
    begin_entry(self, OLLAMA_VARIABLE);
    add_item(self, "0", 1);
    end_entry(self);
}

static bool is_replaced(const builder *self, size_t changed_count, const char *entry)
{
    for (size_t i = 0; i < changed_count; i++)
        if (environment_has_name(entry, self->entries[i]))
            return true;
    return false;
}

char *const *job_environment_build(const job_environment *self, char *const *given, void *buffer)
{
    builder build = {.given = given, .entries = buffer};
    build.end = (char *)(build.entries + count_slots(self, given));
    if (*self->preload) {
        add_preload(&build, self->preload);
        allow_sanitizer(&build);
    }
    keep_ollama_on_cuda(&build);
    size_t changed_count = build.count;
    for (size_t i = 0; i < self->default_count; i++)
        if (!environment_find(given, self->defaults[i]))
            build.entries[build.count++] = self->defaults[i];
    if (build.count == 0)
        return given;
    for (; given && *given; given++)
        if (!is_replaced(&build, changed_count, *given))
            build.entries[build.count++] = *given;
    build.entries[build.count] = NULL;
    return build.entries;
}
