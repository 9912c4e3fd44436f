/* The charges for segments, which can also change with no call of the program's. Both calls need
 * the accounts' lock. */
#ifndef VRL_PRELOAD_HOOKS_VMM_H
#define VRL_PRELOAD_HOOKS_VMM_H

/* Sets them to the table's sums. */
void segments_follow(void);

/* Has that done at each reconciliation from now on. */
void segments_keep_following(void);

#endif
