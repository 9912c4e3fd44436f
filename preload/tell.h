/* The preload's few words to the user. */
#ifndef VRL_PRELOAD_TELL_H
#define VRL_PRELOAD_TELL_H

/* One line on standard error, past the program's own buffers. `text` may hold any bytes. */
void tell_user(const char *text);

#endif
