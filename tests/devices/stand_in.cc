// A stand-in for an accelerator: the Paddle custom device `standin`, which has two cards.
//
// It has only the kernels that Paddle cannot do without. For the rest, Paddle copies the inputs to
// the CPU and back.
// What it shares with a real device is that the host cannot touch its memory, that the memory
// can run out, and that workers meet through its own collectives.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "paddle/phi/backends/device_ext.h"
#include "paddle/phi/capi/all.h"

namespace {

constexpr size_t kCards = 2;
constexpr size_t kAlignment = 256;

// Memory. An address on the device is that of the host's memory with a bit set that no processor
// accepts, so code that reads it directly ends in a segmentation fault.

constexpr uintptr_t kOffLimits = uintptr_t{1} << 55;

char* Reachable(const void* address) {
  return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(address) & ~kOffLimits);
}

std::mutex books;
size_t capacity = SIZE_MAX, in_use = 0, peak = 0;

C_Status Allocate(const C_Device, void** address, size_t bytes) {
  std::lock_guard<std::mutex> lock(books);
  void* memory = nullptr;
  if (in_use + bytes > capacity || posix_memalign(&memory, kAlignment, bytes)) return C_FAILED;
  peak = std::max(peak, in_use += bytes);
  *address = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory) | kOffLimits);
  return C_SUCCESS;
}

C_Status Free(const C_Device, void* address, size_t bytes) {
  std::lock_guard<std::mutex> lock(books);
  in_use -= bytes;
  free(Reachable(address));
  return C_SUCCESS;
}

C_Status Copy(const C_Device, void* to, const void* from, size_t bytes) {
  memmove(Reachable(to), Reachable(from), bytes);
  return C_SUCCESS;
}

C_Status CopyOnStream(const C_Device card, C_Stream, void* to, const void* from, size_t bytes) {
  return Copy(card, to, from, bytes);
}

// Collectives. The workers of a group map one block of shared memory, with a tray for each.

constexpr size_t kNameBytes = 64, kTrayBytes = 1 << 20;

struct Shared {
  std::atomic<size_t> arrivals;
  alignas(8) char trays[kCards][kTrayBytes];
};

struct Group {
  Shared* shared;
  size_t rank, size, meetings = 0;

  void Meet() {
    ++shared->arrivals;
    for (++meetings; shared->arrivals < meetings * size;) usleep(200);
  }

  // Each worker lays out its bytes a tray at a time, and `take(offset, bytes)` reads the trays.
  template <class Take>
  C_Status Exchange(const void* own, size_t bytes, Take take) {
    for (size_t offset = 0; offset < bytes; offset += kTrayBytes) {
      size_t part = std::min(kTrayBytes, bytes - offset);
      memcpy(shared->trays[rank], Reachable(own) + offset, part);
      Meet();
      take(offset, part);
      Meet();
    }
    return C_SUCCESS;
  }
};

C_Status NameGroup(C_CCLRootId* id) {
  std::string name = "/palm-stand-in-" + std::to_string(std::random_device()());
  strncpy(static_cast<char*>(id->data), name.c_str(), kNameBytes);
  return C_SUCCESS;
}

C_Status JoinGroup(size_t size, C_CCLRootId* id, size_t rank, C_CCLComm* handle) {
  const char* name = static_cast<char*>(id->data);
  int file = shm_open(name, O_CREAT | O_RDWR, 0600);
  if (size > kCards || file < 0 || ftruncate(file, sizeof(Shared))) return C_FAILED;
  void* block = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  auto* group = new Group{static_cast<Shared*>(block), rank, size};
  group->Meet();
  shm_unlink(name);
  *handle = reinterpret_cast<C_CCLComm>(group);
  return C_SUCCESS;
}

C_Status AllReduce(void* own, void* sums, size_t count, C_DataType type, C_CCLReduceOp operation,
                   C_CCLComm handle, C_Stream) {
  if (type != FLOAT32 || operation != SUM) return C_FAILED;
  auto* group = reinterpret_cast<Group*>(handle);
  return group->Exchange(own, count * sizeof(float), [&](size_t offset, size_t bytes) {
    auto* into = reinterpret_cast<float*>(Reachable(sums) + offset);
    memset(into, 0, bytes);
    for (size_t rank = 0; rank < group->size; ++rank) {
      auto* tray = reinterpret_cast<float*>(group->shared->trays[rank]);
      for (size_t at = 0; at < bytes / sizeof(float); ++at) into[at] += tray[at];
    }
  });
}

C_Status Broadcast(void* values, size_t count, C_DataType type, size_t root, C_CCLComm handle,
                   C_Stream) {
  if (type != FLOAT32 && type != INT64) return C_FAILED;
  auto* group = reinterpret_cast<Group*>(handle);
  return group->Exchange(values, count * (type == INT64 ? 8 : 4), [&](size_t offset, size_t bytes) {
    memcpy(Reachable(values) + offset, group->shared->trays[root], bytes);
  });
}

// Paddle accumulates a parameter's gradient by the device's `add`, with no way back to the CPU.
template <class T>
void Add(const phi::Context& context, const phi::DenseTensor& x, const phi::DenseTensor& y,
         phi::DenseTensor* out) {
  const std::vector<int64_t> shape = out->dims();
  std::vector<T> sums(out->numel(), T(0.0f));
  for (const phi::DenseTensor* term : {&x, &y}) {
    const std::vector<int64_t> own = term->dims();
    auto* values = sums.empty() ? nullptr : reinterpret_cast<T*>(Reachable(term->data<T>()));
    for (size_t at = 0; at < sums.size(); ++at) {
      size_t rest = at, place = 0, stride = 1;
      for (size_t back = 1; back <= own.size(); ++back) {  // An axis of 1 is broadcast.
        size_t size = shape[shape.size() - back], own_size = own[own.size() - back];
        place += rest % size % own_size * stride;
        rest /= size, stride *= own_size;
      }
      sums[at] = T(float(sums[at]) + float(values[place]));
    }
  }
  Copy(nullptr, context.Alloc<T>(out), sums.data(), sums.size() * sizeof(T));
}

// Paddle Inference moves tensors by these, around each operation that it leaves to the CPU.
template <class T>
void ToDevice(const phi::Context& context, const phi::DenseTensor& x, int, phi::DenseTensor* out) {
  out->Resize(x.dims());
  Copy(nullptr, context.Alloc<T>(out), x.data<T>(), x.numel() * sizeof(T));
}

template <class T>
void Assign(const phi::Context& context, const paddle::optional<phi::DenseTensor>& x,
            phi::DenseTensor* out) {
  if (x) ToDevice<T>(context, *x, 0, out);
}

template <class T>
void ToHost(const phi::Context& context, const phi::DenseTensor& x, int, phi::DenseTensor* out) {
  out->Resize(x.dims());
  Copy(nullptr, context.HostAlloc<T>(out), x.data<T>(), x.numel() * sizeof(T));
}

// All work is done when its call returns, so streams and events have nothing to do.
constexpr auto kNothingToDo = [](auto...) { return C_SUCCESS; };

// For Paddle's questions, whose answer goes into the last argument.
template <auto kValue>
constexpr auto kAnswer = [](auto... arguments) {
  *(arguments, ...) = kValue;
  return C_SUCCESS;
};

constexpr auto kNewHandle = [](const C_Device, auto* handle) {
  static std::atomic<uintptr_t> made{0};
  *handle = reinterpret_cast<std::remove_pointer_t<decltype(handle)>>(++made);
  return C_SUCCESS;
};

thread_local int current_card = 0;

}  // namespace

PD_BUILD_PHI_KERNEL(add, standin, ALL_LAYOUT, Add, float, phi::dtype::bfloat16) {}
PD_BUILD_PHI_KERNEL(assign_raw, standin, ALL_LAYOUT, Assign, float, int32_t, int64_t, bool) {}
PD_BUILD_PHI_KERNEL(memcpy_h2d, standin, ALL_LAYOUT, ToDevice, float, int32_t, int64_t, bool) {}
PD_BUILD_PHI_KERNEL(memcpy_d2h, standin, ALL_LAYOUT, ToHost, float, int32_t, int64_t, bool) {}

// For the tests: allow so many more bytes than are in use, and give the most that were added to
// those since the last call.
extern "C" size_t stand_in_allow(size_t bytes) {
  static size_t before = 0;
  std::lock_guard<std::mutex> lock(books);
  size_t added = peak - before;
  before = peak = in_use;
  capacity = in_use + bytes;
  return added;
}

extern "C" void InitPlugin(CustomRuntimeParams* plugin) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(plugin);
  plugin->device_type = const_cast<char*>("standin");
  plugin->sub_device_type = const_cast<char*>("tests");
  C_DeviceInterface& device = *plugin->interface = C_DeviceInterface{};
  device.size = sizeof device;

  device.get_device_count = kAnswer<kCards>;
  device.get_device_list = [](size_t* cards) {
    for (size_t card = 0; card < kCards; ++card) cards[card] = card;
    return C_SUCCESS;
  };
  device.set_device = [](const C_Device card) { return current_card = card->id, C_SUCCESS; };
  device.get_device = [](const C_Device card) { return card->id = current_card, C_SUCCESS; };
  device.is_float16_supported = device.is_bfloat16_supported = kAnswer<false>;

  device.device_memory_allocate = Allocate;
  device.device_memory_deallocate = Free;
  device.device_min_chunk_size = kAnswer<kAlignment>;
  device.device_memory_stats = [](const C_Device, size_t* total, size_t* available) {
    return *total = *available = size_t{1} << 32, C_SUCCESS;
  };
  device.device_memory_set = [](const C_Device, void* address, unsigned char byte, size_t bytes) {
    return memset(Reachable(address), byte, bytes), C_SUCCESS;
  };
  device.memory_copy_h2d = device.memory_copy_d2h = device.memory_copy_d2d = Copy;
  device.async_memory_copy_h2d = device.async_memory_copy_d2h = CopyOnStream;
  device.async_memory_copy_d2d = CopyOnStream;

  device.create_stream = kNewHandle;
  device.create_event = kNewHandle;
  device.synchronize_device = kNothingToDo;
  device.destroy_stream = device.query_stream = device.synchronize_stream = kNothingToDo;
  device.destroy_event = device.query_event = device.synchronize_event = kNothingToDo;
  device.record_event = device.stream_wait_event = kNothingToDo;
  device.stream_add_callback = [](const C_Device card, C_Stream stream, C_Callback call, void* data) {
    C_Status status = C_SUCCESS;
    return call(card, stream, data, &status), status;
  };

  device.xccl_get_unique_id_size = kAnswer<kNameBytes>;
  device.xccl_get_unique_id = NameGroup;
  device.xccl_comm_init_rank = JoinGroup;
  device.xccl_destroy_comm = kNothingToDo;
  device.xccl_all_reduce = AllReduce;
  device.xccl_broadcast = Broadcast;
}
