// PyTorch's allocator class, on vramlet's shared heaps. It keeps its own statistics, so that
// PyTorch's figures count only PyTorch's blocks.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>

#include <vramlet/heap.h>
#include <vramlet/ipc.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace
{

namespace api = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::cuda::CUDAStream;
using Lock = std::lock_guard<std::mutex>;

constexpr size_t MAX_SMALL_BYTES = 1 << 20;
enum {
    ALL,
    SMALL,
    LARGE
}; // the parts of a StatArray

void check(vrl_status status)
{
    TORCH_CHECK(status == VRL_OK, "vramlet: ", vrl_error_message());
}

[[noreturn]] void refuse(const char *what, const char *way_out)
{
    C10_THROW_ERROR(NotImplementedError,
                    c10::str("vramlet's allocator cannot ", what, ". ", way_out));
}

vrl_heap *heap_of(DeviceIndex device)
{
    vrl_heap *heap = nullptr;
    check(vrl_heap_shared(device, &heap));
    return heap;
}

vrl_heap_stats stats_of(DeviceIndex device)
{
    vrl_heap_stats stats{};
    stats.struct_size = sizeof stats;
    check(vrl_heap_read_stats(heap_of(device), &stats));
    return stats;
}

size_t rounded(size_t bytes)
{
    return (bytes + VRL_HEAP_ALIGNMENT - 1) / VRL_HEAP_ALIGNMENT * VRL_HEAP_ALIGNMENT;
}

struct Stream {
    cudaStream_t handle;
    DeviceIndex device;
    bool is_foreign; // not from PyTorch's stream pool, so its owner may destroy it

    Stream(cudaStream_t raw, DeviceIndex on, bool foreign)
        : handle(raw), device(on), is_foreign(foreign && raw > cudaStreamPerThread)
    {
    }
    explicit Stream(const CUDAStream &stream)
        : Stream(stream.stream(), stream.device_index(),
                 stream.id() == reinterpret_cast<c10::StreamId>(stream.stream()))
    {
    }
    bool operator==(const Stream &other) const
    {
        return handle == other.handle && device == other.device;
    }
};

struct Block {
    size_t bytes;
    Stream stream;
    MempoolId_t pool_name;
    std::vector<Stream> uses; // not the foreign ones
};

struct Pool {
    vrl_pool_id id = 0;
    int users = 0;
};

struct Route {
    MempoolId_t pool_name;
    std::function<bool(cudaStream_t)> takes;
};

struct Card {
    api::DeviceStats stats;
    vrl_heap_stats at_reset{};
    double fraction = 1;
    std::map<MempoolId_t, Pool> pools;
    std::vector<Route> routes;
};

struct Checkpoint : api::AllocatorState {
    MempoolId_t pool_name;
    std::vector<std::pair<void *, Block>> blocks;
};

void delete_block(void *address);

class Allocator final : public api::CUDAAllocator
{
  public:
    explicit Allocator(api::CUDAAllocator *replaced) : replaced_(replaced)
    {
    }

    std::string name() override
    {
        return "vramlet";
    }

    // PyTorch's own stays in use for what takes no memory: opening its handles, and peers.
    void init(int device_count) override
    {
        replaced_->init(device_count);
        Lock lock(mutex_);
        cards_.resize(std::max<size_t>(cards_.size(), device_count));
    }

    bool initialized() override
    {
        Lock lock(mutex_);
        return !cards_.empty();
    }

    // ---- Blocks ----

    c10::DataPtr allocate(size_t bytes) override
    {
        DeviceIndex device = c10::cuda::current_device();
        return wrap(bytes ? take(bytes, Stream(c10::cuda::getCurrentCUDAStream(device))) : nullptr,
                    device);
    }

    void *raw_alloc(size_t bytes) override
    {
        return bytes ? take(bytes, Stream(c10::cuda::getCurrentCUDAStream())) : nullptr;
    }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t handle) override
    {
        Stream current(c10::cuda::getCurrentCUDAStream());
        return bytes ? take(bytes, handle == current.handle ? current
                                                            : Stream(handle, current.device, true))
                     : nullptr;
    }

    // PyTorch's own streams are passed to the heap only now, since another library may have retired
    // them meanwhile. A foreign one must not be passed, since it may have been destroyed.
    void raw_delete(void *address) override
    {
        if (!address)
            return;
        Block block = strike(address);
        vrl_heap *heap = heap_of(block.stream.device);
        for (const Stream &use : block.uses)
            if (vrl_heap_mark_used(heap, address, vrl_heap_device(heap_of(use.device)),
                                   use.handle) != VRL_OK)
                return; // a forked child, or no host memory: leak it, lest it be reused early
        bool can_name = !block.stream.is_foreign && block.stream.handle != cudaStreamPerThread;
        check(vrl_heap_free(heap, address, can_name ? block.stream.handle : VRL_STREAM_OF_BLOCK));
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return delete_block;
    }

    void recordStream(const c10::DataPtr &data, CUDAStream stream) override
    {
        if (!data.get() || data.get_deleter() != delete_block)
            return;
        Stream use(stream);
        Lock lock(mutex_);
        Block &block = find(data.get())->second;
        // Only the heap can tell whether a foreign handle is still the same stream.
        if (use.is_foreign)
            check(vrl_heap_mark_used_foreign(heap_of(block.stream.device), data.get(),
                                             vrl_heap_device(heap_of(use.device)), use.handle));
        else if (!(use == block.stream) && !std::count(block.uses.begin(), block.uses.end(), use))
            block.uses.push_back(use);
    }

    void *getBaseAllocation(void *address, size_t *bytes) override
    {
        Lock lock(mutex_);
        auto found = find(address);
        if (bytes)
            *bytes = rounded(found->second.bytes);
        return found->first;
    }

    void emptyCache(MempoolId_t) override
    {
        for (DeviceIndex device = 0; device < c10::cuda::device_count() && initialized();
             device++) {
            vrl_status status = vrl_heap_trim(heap_of(device), 0, VRL_WAIT_FOREVER);
            check(status == VRL_E_BUSY ? VRL_OK : status);
        }
    }

    // ---- Limits and figures ----

    double getMemoryFraction(DeviceIndex device) override
    {
        Lock lock(mutex_);
        return card(device).fraction;
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override
    {
        TORCH_CHECK(fraction >= 0 && fraction <= 1, "the fraction must be from 0 to 1, not ",
                    fraction);
        auto bytes =
            static_cast<uint64_t>(fraction * static_cast<double>(getMemoryInfo(device).second));
        check(vrl_heap_set_limit(heap_of(device), std::max<uint64_t>(bytes, 1)));
        Lock lock(mutex_);
        card(device).fraction = fraction;
    }

    // cuDNN sizes its workspace by this.
    void cacheInfo(DeviceIndex device, size_t *largest) override
    {
        vrl_heap_stats stats = stats_of(device);
        uint64_t room = stats.allowed_bytes - std::min(stats.allowed_bytes, stats.held_bytes);
        if (*largest == 0)
            *largest = std::min<uint64_t>(room, getMemoryInfo(device).first);
        *largest = std::max<uint64_t>(*largest, stats.largest_hole_bytes);
    }

    api::DeviceStats getDeviceStats(DeviceIndex device) override
    {
        vrl_heap_stats now = stats_of(device);
        Lock lock(mutex_);
        Card &own = card(device);
        const vrl_heap_stats &then = own.at_reset;
        Stat &reserved = own.stats.reserved_bytes[ALL];
        reserved.current = now.held_bytes;
        reserved.peak = now.peak_held_bytes;
        reserved.allocated = now.created_bytes - then.created_bytes;
        reserved.freed = reserved.allocated + then.held_bytes - now.held_bytes;
        Stat &segments = own.stats.segment[ALL];
        segments.current = now.segment_creates - now.segment_releases;
        segments.peak = std::max(segments.peak, segments.current);
        own.stats.num_device_alloc = segments.allocated =
            now.segment_creates - then.segment_creates;
        own.stats.num_device_free = segments.freed = now.segment_releases - then.segment_releases;
        own.stats.max_split_size = -1;
        api::DeviceStats stats = own.stats;
        stats.active = stats.allocation;
        stats.active_bytes = stats.allocated_bytes;
        Stat &active = stats.active_bytes[ALL];
        active.current += now.pending_bytes;
        active.peak = std::max(active.peak, active.current);
        return stats;
    }

    void resetAccumulatedStats(DeviceIndex device) override
    {
        vrl_heap_stats now = stats_of(device);
        Lock lock(mutex_);
        card(device).at_reset = now;
        card(device).stats.num_ooms = 0;
        reset(card(device).stats, &Stat::reset_accumulated);
    }

    void resetPeakStats(DeviceIndex device) override
    {
        check(vrl_heap_reset_peaks(heap_of(device)));
        Lock lock(mutex_);
        reset(card(device).stats, &Stat::reset_peak);
        card(device).stats.segment[ALL].peak = 0;
    }

    // Each live block stands as a segment of its own.
    api::SnapshotInfo snapshot(MempoolId_t only, bool) override
    {
        api::SnapshotInfo result{};
        Lock lock(mutex_);
        result.device_traces.resize(cards_.size());
        for (const auto &[address, block] : blocks_) {
            if (only != MempoolId_t{} && only != block.pool_name)
                continue;
            api::SegmentInfo &segment = result.segments.emplace_back();
            api::BlockInfo &info = segment.blocks.emplace_back();
            segment.device = block.stream.device;
            segment.address = reinterpret_cast<size_t>(address);
            segment.total_size = segment.allocated_size = segment.active_size = info.size =
                rounded(block.bytes);
            segment.requested_size = info.requested_size = block.bytes;
            segment.stream = block.stream.handle;
            segment.is_large = block.bytes > MAX_SMALL_BYTES;
            segment.owner_private_pool_id = block.pool_name;
            info.allocated = info.active = true;
        }
        std::sort(result.segments.begin(), result.segments.end(),
                  [](const auto &a, const auto &b) { return a.address < b.address; });
        return result;
    }

    std::vector<api::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override
    {
        return {};
    }

    void attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) override
    {
        Lock lock(mutex_);
        observers_.push_back(std::move(observer));
    }

    // Only in later releases, hence no `override`. Nothing is refused ahead of trying.
    void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)>)
    {
    }

    // ---- Graphs ----

    void createOrIncrefPool(DeviceIndex device, MempoolId_t pool_name,
                            std::shared_ptr<api::CUDAAllocator> custom) override
    {
        if (custom)
            refuse("give a MemPool an allocator of its own",
                   "Leave vramlet.torch out of this program.");
        Lock lock(mutex_);
        use_pool(device, pool_name);
    }

    void beginAllocateToPool(DeviceIndex device, MempoolId_t pool_name,
                             std::function<bool(cudaStream_t)> takes) override
    {
        Lock lock(mutex_);
        TORCH_CHECK(route_to(device, pool_name) == card(device).routes.end(),
                    "beginAllocateToPool: already recording to mempool_id");
        use_pool(device, pool_name);
        check(vrl_heap_begin_capture(heap_of(device)));
        card(device).routes.push_back({pool_name, std::move(takes)});
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t pool_name) override
    {
        Lock lock(mutex_);
        auto route = route_to(device, pool_name);
        TORCH_CHECK(route != card(device).routes.end(),
                    "endAllocatePool: not currently recording to mempool_id");
        card(device).routes.erase(route);
        check(vrl_heap_end_capture(heap_of(device)));
    }

    void releasePool(DeviceIndex device, MempoolId_t pool_name) override
    {
        Lock lock(mutex_);
        Pool &pool = pool_named(device, pool_name);
        if (--pool.users > 0)
            return;
        vrl_heap_pool_release(heap_of(device), pool.id); // it fails only in a forked child
        card(device).pools.erase(pool_name);
    }

    int getPoolUseCount(DeviceIndex device, MempoolId_t pool_name) override
    {
        Lock lock(mutex_);
        return pool_named(device, pool_name).users;
    }

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool_name,
                                  const std::unordered_set<void *> &expected) override
    {
        auto live = blocks_in(device, pool_name);
        return live.size() == expected.size() &&
               std::all_of(live.begin(), live.end(),
                           [&](const auto &each) { return expected.count(each.first); });
    }

    std::shared_ptr<api::AllocatorState> getCheckpointState(DeviceIndex device,
                                                            MempoolId_t pool_name) override
    {
        auto state = std::make_shared<Checkpoint>();
        state->pool_name = pool_name;
        state->blocks = blocks_in(device, pool_name);
        return state;
    }

    api::CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                                std::shared_ptr<api::AllocatorState> given) override
    {
        auto state = std::dynamic_pointer_cast<Checkpoint>(given);
        TORCH_CHECK(state, "the checkpoint is not from vramlet's allocator");
        api::CheckpointDelta delta;
        for (const auto &each : blocks_in(device, state->pool_name)) {
            raw_delete(each.first);
            delta.ptrs_freed.push_back(each.first);
        }
        if (stats_of(device).pending_bytes) { // one of the addresses may wait for another stream
            c10::cuda::CUDAGuard guard(device);
            c10::cuda::device_synchronize();
        }
        for (const auto &[address, block] : state->blocks)
            delta.dataptrs_allocd.push_back(
                wrap(take_from(state->pool_name, block.bytes, block.stream, address), device));
        return delta;
    }

    // ---- Other cards and processes ----

    void enablePeerAccess(DeviceIndex device, DeviceIndex reached) override
    {
        replaced_->enablePeerAccess(device, reached);
        check(vrl_heap_allow_peer(heap_of(reached), vrl_heap_device(heap_of(device))));
    }

    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device,
                            size_t bytes, cudaStream_t stream, bool are_peers) override
    {
        if (are_peers || to_device == from_device)
            return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
    }

    void copy_data(void *to, const void *from, size_t bytes) const override
    {
        replaced_->copy_data(to, from, bytes);
    }

    // With no header, PyTorch's own allocator gives it to the driver, and so to the preload.
    // PyTorch has made the storage's card current.
    api::ShareableHandle shareIpcHandle(void *address) override
    {
        vrl_ipc_handle handle;
        vrl_block_info block{};
        block.struct_size = sizeof block;
        vrl_heap *heap = heap_of(c10::cuda::current_device());
        check(vrl_heap_find(heap, address, &block));
        check(vrl_heap_share(heap, block.address, &handle));
        return {static_cast<char *>(address) - static_cast<char *>(block.address),
                std::string(reinterpret_cast<char *>(handle.bytes), sizeof handle)};
    }

    std::shared_ptr<void> getIpcDevPtr(std::string text) override
    {
        vrl_ipc_handle handle;
        if (text.size() != sizeof handle)
            return replaced_->getIpcDevPtr(std::move(text));
        std::memcpy(&handle, text.data(), sizeof handle);
        vrl_device *device = vrl_heap_device(heap_of(c10::cuda::current_device()));
        void *address = nullptr;
        check(vrl_ipc_open(device, &handle, &address));
        return {address, [device](void *opened) { vrl_ipc_close(device, opened); }};
    }

    // ---- What it does not do ----

    bool isHistoryEnabled() override
    {
        return false;
    }

    void recordHistory(bool is_on, api::CreateContextFn, size_t, api::RecordContext, bool,
                       const std::vector<std::string> &) override
    {
        if (is_on)
            refuse("record PyTorch's memory history", "Use vramlet.shared_heap().tracing(path), or "
                                                      "python -m vramlet.torch --trace FILE.");
    }

    void attachAllocatorTraceTracker(api::AllocatorTraceTracker) override
    {
        refuse("report its segments to a tracker",
               "Unset TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK.");
    }

    bool isEnabled() const override
    {
        return true;
    }

    void enable(bool is_on) override
    {
        if (!is_on)
            refuse("be turned off", "Leave vramlet.torch out of this run.");
    }

    void setUseOnOOM(DeviceIndex, MempoolId_t, bool is_on) override
    {
        if (is_on)
            refuse("lend a MemPool's memory to others", "Leave out use_on_oom.");
    }

    void setNoSplit(DeviceIndex, MempoolId_t) override
    {
        refuse("keep a MemPool's segments whole", "Leave out no_split.");
    }

  private:
    using Blocks = std::unordered_map<void *, Block>;

    // These expect the lock.

    Card &card(DeviceIndex device)
    {
        TORCH_CHECK(device >= 0 && static_cast<size_t>(device) < cards_.size(),
                    "Invalid device argument ", int{device}, ": did you call init?");
        return cards_[device];
    }

    Blocks::iterator find(void *address)
    {
        auto found = blocks_.find(address);
        TORCH_CHECK(found != blocks_.end(), "invalid device pointer: ", address,
                    " was freed already, or is not from vramlet's allocator");
        return found;
    }

    Pool &pool_named(DeviceIndex device, MempoolId_t pool_name)
    {
        auto found = card(device).pools.find(pool_name);
        TORCH_CHECK(found != card(device).pools.end(), "there is no such memory pool");
        return found->second;
    }

    void use_pool(DeviceIndex device, MempoolId_t pool_name)
    {
        Pool &pool = card(device).pools[pool_name];
        if (!pool.id)
            check(vrl_heap_pool_create(heap_of(device), &pool.id));
        pool.users++;
    }

    std::vector<Route>::iterator route_to(DeviceIndex device, MempoolId_t pool_name)
    {
        auto &routes = card(device).routes;
        return std::find_if(routes.begin(), routes.end(),
                            [&](const Route &each) { return each.pool_name == pool_name; });
    }

    static void count(api::DeviceStats &stats, size_t bytes, void (Stat::*change)(size_t))
    {
        for (int part : {ALL, bytes > MAX_SMALL_BYTES ? LARGE : SMALL}) {
            (stats.allocation[part].*change)(1);
            (stats.allocated_bytes[part].*change)(rounded(bytes));
            (stats.requested_bytes[part].*change)(bytes);
        }
    }

    static void reset(api::DeviceStats &stats, void (Stat::*how)())
    {
        for (StatArray *each : {&stats.allocation, &stats.allocated_bytes, &stats.requested_bytes})
            for (Stat &part : *each)
                (part.*how)();
    }

    // These take it.

    void *take(size_t bytes, const Stream &stream)
    {
        MempoolId_t pool_name{};
        {
            Lock lock(mutex_);
            auto &routes = card(stream.device).routes;
            auto route = std::find_if(routes.rbegin(), routes.rend(),
                                      [&](const Route &each) { return each.takes(stream.handle); });
            pool_name = route == routes.rend() ? pool_name : route->pool_name;
        }
        return take_from(pool_name, bytes, stream, nullptr);
    }

    void *take_from(MempoolId_t pool_name, size_t bytes, const Stream &stream, void *address)
    {
        uint64_t flags = stream.is_foreign ? VRL_BLOCK_FOREIGN_STREAM : 0;
        vrl_block_request request{sizeof request, bytes, 0, stream.handle, 0, address, flags};
        if (pool_name != MempoolId_t{}) {
            Lock lock(mutex_);
            request.pool = pool_named(stream.device, pool_name).id;
        }
        vrl_heap *heap = heap_of(stream.device);
        vrl_status status = vrl_heap_alloc_with(heap, &request, &address);
        if (status == VRL_E_DEVICE_OOM)
            fail_out_of_memory(bytes, stream);
        check(status);

        Lock lock(mutex_);
        Card &own = card(stream.device);
        blocks_.emplace(address, Block{bytes, stream, pool_name, {}});
        count(own.stats, bytes, &Stat::increase);
        tell_profiler(address, static_cast<int64_t>(rounded(bytes)), stream.device);
        return address;
    }

    Block strike(void *address)
    {
        Lock lock(mutex_);
        Block block = std::move(blocks_.extract(find(address)).mapped());
        count(card(block.stream.device).stats, block.bytes, &Stat::decrease);
        tell_profiler(address, -static_cast<int64_t>(rounded(block.bytes)), block.stream.device);
        return block;
    }

    void tell_profiler(void *address, int64_t change, DeviceIndex device)
    {
        if (c10::memoryProfilingEnabled())
            c10::reportMemoryUsageToProfiler(
                address, change, card(device).stats.allocated_bytes[ALL].current,
                stats_of(device).held_bytes, c10::Device(c10::kCUDA, device));
    }

    [[noreturn]] void fail_out_of_memory(size_t bytes, const Stream &stream)
    {
        // Libraries look for these first words.
        std::string message = c10::str("CUDA out of memory. vramlet: ", vrl_error_message());
        std::vector<api::OutOfMemoryObserver> observers;
        {
            Lock lock(mutex_);
            card(stream.device).stats.num_ooms++;
            observers = observers_;
        }
        for (const auto &observer : observers) {
            auto [free_bytes, total_bytes] = getMemoryInfo(stream.device);
            observer(stream.device, bytes, total_bytes, free_bytes);
        }
        C10_THROW_ERROR(OutOfMemoryError, message);
    }

    std::vector<std::pair<void *, Block>> blocks_in(DeviceIndex device, MempoolId_t pool_name)
    {
        std::vector<std::pair<void *, Block>> found;
        Lock lock(mutex_);
        for (const auto &each : blocks_)
            if (each.second.pool_name == pool_name && each.second.stream.device == device)
                found.emplace_back(each);
        return found;
    }

    static c10::DataPtr wrap(void *address, DeviceIndex device)
    {
        return {address, address, delete_block, c10::Device(c10::kCUDA, device)};
    }

    api::CUDAAllocator *replaced_;
    std::mutex mutex_; // taken before the heap's
    std::vector<Card> cards_;
    Blocks blocks_;
    std::vector<api::OutOfMemoryObserver> observers_;
};

Allocator *installed; // never destroyed: tensors are freed until the process ends

void delete_block(void *address)
{
    installed->raw_delete(address);
}

} // namespace

// 0 if PyTorch's own allocator has started.
extern "C" __attribute__((visibility("default"))) int vramlet_torch_install()
{
    if (api::get()->initialized())
        return 0;
    installed = new Allocator(api::get());
    api::allocator.store(installed);
    c10::SetAllocator(c10::kCUDA, installed, 0);
    return 1;
}
