/* Finding the word that a user meant to type. */
#ifndef VRL_CLI_SUGGESTION_H
#define VRL_CLI_SUGGESTION_H

#define SUGGESTION_BYTES 32

typedef struct suggestion {
    const char *typed;
    const char *word; /* the nearest so far, or NULL if none is near */
    unsigned distance;
} suggestion;

suggestion suggestion_make(const char *typed);

/* `word` must outlive it. */
void suggestion_consider(suggestion *self, const char *word);

#endif
