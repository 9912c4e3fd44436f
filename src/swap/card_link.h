/* The swapping thread's way to one card's memory: a current context, a stream, and addresses for
 * the segments. */
#ifndef VRL_SWAP_CARD_LINK_H
#define VRL_SWAP_CARD_LINK_H

#include "device/cuda/load.h"
#include "swap/piece.h"

/* Does nothing once *status is a failure. True if the call succeeded. */
#define TRY(status, call, ...)                                                                     \
    (*(status) == VRL_OK && (*(status) = CUDA_CALL(vmm_driver, call, __VA_ARGS__)) == VRL_OK)

/* A segment that a swap works on. */
typedef struct window {
    segment *segment;
    cu_address start; /* 0 until it is opened */
    bool is_own;      /* the mapping was made only for the swap */
} window;

typedef ARRAY(window) window_list;

#define EACH_WINDOW(each, list)                                                                    \
    for (window * (each) = (list)->items; (each) && (each) < (list)->items + (list)->count;        \
         (each)++)

typedef struct card_link {
    cu_device card;
    cu_context context;
    cu_stream stream;
    bool is_current;
    bool is_primary;
    bool is_temporary; /* the program has no context there */
    piece buffer;      /* on the way to and from the disk */
} card_link;

/* It uses a context of the program's, since another would take half a gigabyte. Close it also after
 * a failure; that waits for the stream, and keeps the error message. */
vrl_status card_link_open(cu_device card, card_link *out);
void card_link_close(card_link *self);

/* The NUMA node that is nearest to the card. */
int card_link_node(const card_link *self);

/* Both need the piece's address on the card. A copy to or from RAM is only queued. */
vrl_status card_link_save(card_link *self, piece *saved, cu_address address);
vrl_status card_link_restore(card_link *self, piece *restored, cu_address address);

/* It uses one of the program's mappings if that will do. Close it also after a failure. */
vrl_status window_open(window *self);
void window_close(window *self);

/* The card's segments that can move and are not lost, for which `is_wanted` is true. */
vrl_status windows_list(cu_device card, bool (*is_wanted)(const segment *), window_list *out);

#endif
