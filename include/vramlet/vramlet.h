/* vramlet: the memory manager for a shared GPU. This header includes all the others. */
#ifndef VRAMLET_VRAMLET_H
#define VRAMLET_VRAMLET_H

#include <vramlet/base.h>
#include <vramlet/blocks.h>
#include <vramlet/device.h>
#include <vramlet/heap.h>
#include <vramlet/ipc.h>
#include <vramlet/kv.h>
#include <vramlet/ledger.h>
#include <vramlet/region.h>
#include <vramlet/slots.h>
#include <vramlet/transfer.h>

#endif
