/* The one thread that a parkable job's process gets. It talks with the job's keeper. */
#ifndef VRL_PARK_CONTROL_H
#define VRL_PARK_CONTROL_H

#include <stdbool.h>

/* False where the library is loaded outside a parkable job: the gate is then always open. */
bool control_is_parkable(void);

/* Does nothing the second time. */
void control_start(void);

/* A call is waiting at the gate. */
void control_nudge(void);

#endif
