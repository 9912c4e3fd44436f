/* Stages ordinary memory through one ring of pinned chunks, a batch at a time.
 *
 * All of a batch's driver calls are put on its stream at once. The stream and the workers then pace
 * each other with two counters in pinned memory. So the caller need not wait, and workers never
 * call the driver: one that did could block behind a thread that waits for this very stream. */
#ifndef VRL_TRANSFER_FERRY_H
#define VRL_TRANSFER_FERRY_H

#include "transfer/crew.h"
#include "transfer/fence.h"

#define FERRY_BYTES (48 * MIB)

typedef struct ferry ferry;

/* VRL_E_UNSUPPORTED is left to the first batch. */
vrl_status ferry_open(vrl_device *device, crew *workers, ferry **out);

/* Waits for its batches. It still needs the workers for that, but they must be gone by the second.
 */
void ferry_drain(ferry *self);
void ferry_close(ferry *self);

/* Queues a batch behind the ferry's earlier ones and the stream's work. The caller gets a hold on
 * a fence behind it. After a failure, nothing touches the batch's memory any more.
 * VRL_E_UNSUPPORTED: the driver cannot wait for a counter, and nothing was copied. */
vrl_status ferry_send(ferry *self, vrl_direction direction, const vrl_copy *copies, size_t count,
                      vrl_stream stream, fence **out_done);

/* The workers' duty. */
duty_outcome ferry_work(ferry *self);

/* Whether all of its batches are done. It never waits. */
bool ferry_is_idle(ferry *self);

/* The card has failed, so its counter stands still. Drops all batches, and waits for the workers to
 * let go of their memory. */
void ferry_abandon(ferry *self);

#endif
