/* Why a claim cannot start, in words. */
#ifndef VRL_LEDGER_EXPLAIN_H
#define VRL_LEDGER_EXPLAIN_H

#include "ledger/survey.h"

#define EXPLANATION_BYTES 768
#define USER_NAME_BYTES 64

/* One line, safe to print. Naming users can be slow, where they are in a network directory. */
void explain(const survey *view, const claim *wish, const verdict *result, bool names_users,
             char out[EXPLANATION_BYTES]);

/* Sets the thread's error, with its figures, and returns the status for it. */
vrl_status explain_refusal(const survey *view, const claim *wish, const verdict *result);
vrl_status explain_timeout(const survey *view, const claim *wish, const verdict *result);

void user_name(int64_t uid, char out[USER_NAME_BYTES]);

#endif
