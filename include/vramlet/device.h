/* Devices: an NVIDIA card, or a stand-in made of ordinary RAM. */
#ifndef VRAMLET_DEVICE_H
#define VRAMLET_DEVICE_H

#include <vramlet/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vrl_device vrl_device;

/* Opens a device; release it with vrl_device_close(). `selector` is one of
 *   "1"              an index in CUDA's order, among the cards that CUDA_VISIBLE_DEVICES leaves
 *   "GPU-4f1c..."    a visible card's UUID, or a prefix that only one has
 *   "any"            the first visible card
 *   "host:8G"        that much ordinary RAM; never chosen unless it is named
 *   NULL             the value of VRAMLET_DEVICE, else "any"
 * It creates no CUDA context. Only CUDA knows its own order, so on a machine with several cards
 * anything but a UUID calls cuInit, after which a forked child cannot use CUDA.
 * Thread-safe. On failure *out is NULL.
 * VRL_E_INVALID: a bad selector. VRL_E_NO_DEVICE: no such card. VRL_E_DRIVER, VRL_E_HOST_OOM. */
VRL_API VRL_NODISCARD vrl_status vrl_device_open(const char *selector, vrl_device **out);

/* No other call may be using `device`. NULL is ignored. */
VRL_API void vrl_device_close(vrl_device *device);

/* These are thread-safe, and the strings last as long as `device`. NULL gives "", 0 or false. */
VRL_API const char *vrl_device_uuid(const vrl_device *device);
VRL_API const char *vrl_device_name(const vrl_device *device);
VRL_API uint64_t vrl_device_total_bytes(const vrl_device *device);
/* True where the GPU has no memory of its own, and uses the system's. */
VRL_API bool vrl_device_is_unified(const vrl_device *device);

/* What the driver shows free on the whole card, also inside a job that is shown only its budget.
 * Thread-safe. VRL_E_UNSUPPORTED: the host device, or a discrete card without NVML.
 * VRL_E_INVALID, VRL_E_DRIVER, VRL_E_SYSTEM. */
VRL_API VRL_NODISCARD vrl_status vrl_device_free_bytes(vrl_device *device, uint64_t *out_bytes);

#ifdef __cplusplus
}
#endif
#endif
