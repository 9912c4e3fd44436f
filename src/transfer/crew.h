/* A copier's threads. They do shared tasks, and one standing duty whose work becomes ready by
 * itself, so that they have to look for it. */
#ifndef VRL_TRANSFER_CREW_H
#define VRL_TRANSFER_CREW_H

#include <vramlet/base.h>

typedef struct crew crew;

typedef enum duty_outcome {
    DUTY_IDLE,    /* there is no work until the next crew_wake() */
    DUTY_WAITING, /* there will be */
    DUTY_WORKED
} duty_outcome;

/* Does one short piece of work, if any is ready. Many threads call it at once. */
typedef duty_outcome (*crew_duty)(void *context);

vrl_status crew_start(unsigned size, crew_duty duty, void *context, crew **out);
/* Both ignore NULL. */
void crew_stop(crew *self);
unsigned crew_size(const crew *self);

/* The duty has more work. Waking a thread is slow, so this wakes one, and those that find work
 * call it again. */
void crew_wake(crew *self);

/* Calls `part` with each index below `count`, from the caller and any workers that are free. With
 * a NULL crew the caller does it all. */
void crew_share(crew *self, void (*part)(void *context, size_t index), void *context, size_t count);

#endif
