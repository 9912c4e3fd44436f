/* The file of `vramlet submit --file`: a shell command a line. */
#ifndef VRL_CLI_SUBMIT_JOB_FILE_H
#define VRL_CLI_SUBMIT_JOB_FILE_H

#include "base/array.h"

#include <vramlet/base.h>

#include <stdio.h>

#define MAX_FILE_JOBS 10000

typedef struct job_line {
    char *command;
    uint32_t number; /* of the line on which it begins */
} job_line;

typedef ARRAY(job_line) job_file;

/* An error names the line. Call job_file_free() also after one. */
vrl_status job_file_read(FILE *file, job_file *out);
void job_file_free(job_file *self);

#endif
