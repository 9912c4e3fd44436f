/* How a process with VRAMLET_VRAM=auto joins its job.
 *
 * The job's processes work out the same name for an abstract socket. The first binds it and starts
 * the supervisor, which gets it as its standard input. Each then connects, and stays connected.
 * A packet is text with no NUL, and its first byte tells its kind. */
#ifndef VRL_CONTROL_ATTACH_H
#define VRL_CONTROL_ATTACH_H

/* It has the protocol's version, since a supervisor may outlast an upgrade. */
#define ATTACH_SOCKET_PREFIX "vramlet.1."
/* The command's first argument. The second is the UUID of the card that is about to be used. */
#define ATTACH_ARGUMENT "--supervise"
#define ATTACH_PACKET_BYTES 16384

enum {
    /* The supervisor's first packet is one of these two. */
    ATTACH_JOB = 'J',     /* then the job, as VRAMLET_JOB would have it */
    ATTACH_FAILURE = 'F', /* then the cause */
    ATTACH_LINE = 'v',    /* the start of "vramlet: ", in a line for the standard error */
    ATTACH_EXIT = 'X'     /* from a process; then its exit code */
};

#endif
