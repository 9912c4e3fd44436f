/* The host back end: a device made of ordinary RAM. */
#ifndef VRL_DEVICE_HOST_HOST_H
#define VRL_DEVICE_HOST_HOST_H

#include "device/device.h"

/* Its UUID is its selector in one spelling, so that host:8G and host:8192M are one device. */
vrl_status host_device_open(uint64_t total_bytes, vrl_device **out);

/* A figure of /proc/meminfo, such as "MemTotal:". */
vrl_status system_memory_bytes(const char *label, uint64_t *out);

#endif
