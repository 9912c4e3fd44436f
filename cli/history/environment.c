#include "history/environment.h"

#include "base/arith.h"
#include "ledger/internal.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* By the ends of the name's parts: HF_TOKEN and PGPASSWORD, but not TOKENIZERS_PARALLELISM. */
static bool is_secret(const char *entry)
{
    static const char *const endings[] = {"TOKEN",  "SECRET", "PASSWORD", "PASSWD",      "PASS",
                                          "PHRASE", "KEY",    "AUTH",     "CREDENTIALS", "COOKIE"};
    for (const char *part = entry;; part++) {
        size_t length = strcspn(part, "_=");
        part += length;
        for (size_t i = 0; i < COUNT_OF(endings); i++) {
            size_t ending = strlen(endings[i]);
            if (ending <= length && strncasecmp(part - ending, endings[i], ending) == 0)
                return true;
        }
        if (*part != '_')
            return false;
    }
}

static bool add_present(words *out, bool of_secrets)
{
    bool is_added = true;
    for (char **each = environ; each && *each; each++)
        if (is_secret(*each) == of_secrets && !environment_has_name(*each, JOB_VARIABLE))
            is_added &= words_add(out, *each);
    return is_added;
}

bool environment_save(words *out)
{
    return add_present(out, false);
}

static bool set_all(words variables)
{
    bool is_set = true;
    EACH_WORD (each, variables) {
        char *name = strndup(each, strcspn(each, "="));
        const char *value = strchr(each, '=');
        is_set &= name && (!value || !*name || setenv(name, value + 1, 1) == 0);
        free(name);
    }
    return is_set;
}

bool environment_restore(words saved)
{
    words secrets = {0};
    bool is_set =
        add_present(&secrets, true) && clearenv() == 0 && set_all(saved) && set_all(secrets);
    free(secrets.bytes);
    return is_set;
}
