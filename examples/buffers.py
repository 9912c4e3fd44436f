"""A lease, and a heap that is held to it. With no GPU, set VRAMLET_DEVICE=host:8G."""

import vramlet

with vramlet.lease("2G", task="example", timeout="5m") as lease:
    heap = vramlet.Heap(lease=lease)
    with heap.empty((1024, 1024), "float32") as weights:  # torch.from_dlpack(weights) shares it
        weights.write(bytes(weights.nbytes))
        try:
            heap.alloc("3G")
        except vramlet.OutOfMemoryError as error:
            print(error)
    heap.trim()
    print(heap.summary())
