// The one file that speaks to Metal. Callers' threads have no autorelease pool, so each method that may need one makes
// its own, and throws only after leaving it: an exception would skip the draining.

#include "host/gpu.h"

#import <Metal/Metal.h>
#include <mach/mach.h>
#include <mach/mach_vm.h>

#include "base/shape.h"
#include "base/text.h"
#include "common/args.h"

namespace hotgraph::metal {
namespace {

constexpr size_t kThreadgroupMemoryStep = 16;

std::string text_of(NSString* string) {
  const char* text = string.UTF8String;
  return text != nullptr ? text : "";
}

std::string reason_in(NSError* error) {
  return error != nil ? text_of(error.localizedDescription) : "Metal gives no reason";
}

MTLSize native_size(const Size& size) {
  return MTLSizeMake(static_cast<NSUInteger>(size.x), static_cast<NSUInteger>(size.y), static_cast<NSUInteger>(size.z));
}

/// Metal asks this of memory that it is to use without a copy, and does not promise to check it.
bool is_in_one_region(std::span<const std::byte> pages) {
  const auto first = reinterpret_cast<mach_vm_address_t>(pages.data());
  mach_vm_address_t start = first;
  mach_vm_size_t size = 0;
  vm_region_basic_info_data_64_t info{};
  mach_msg_type_number_t count = VM_REGION_BASIC_INFO_COUNT_64;
  mach_port_t unused = MACH_PORT_NULL;
  const kern_return_t status = mach_vm_region(mach_task_self(), &start, &size, VM_REGION_BASIC_INFO_64,
                                              reinterpret_cast<vm_region_info_t>(&info), &count, &unused);
  return status == KERN_SUCCESS && start <= first && first + pages.size() <= start + size;
}

class NativeStorage final : public Storage {
 public:
  NativeStorage(id<MTLBuffer> buffer, bool shared)
      : buffer_(buffer), contents_(shared ? static_cast<std::byte*>([buffer contents]) : nullptr) {}
  std::byte* contents() const override { return contents_; }
  static id<MTLBuffer> buffer_at(const Place& place) {
    return static_cast<const NativeStorage*>(place.storage)->buffer_;
  }

 private:
  id<MTLBuffer> buffer_;
  std::byte* contents_;
};

struct NativePipeline final : Pipeline {
  id<MTLComputePipelineState> state;
};

class NativeLibrary final : public Library {
 public:
  NativeLibrary(id<MTLDevice> device, id<MTLLibrary> library) : device_(device), library_(library) {}

  std::unique_ptr<const Pipeline> pipeline(const std::string& function) const override {
    auto pipeline = std::make_unique<NativePipeline>();
    std::string reason = "its library has no such function";
    @autoreleasepool {
      id<MTLFunction> code = [library_ newFunctionWithName:[NSString stringWithUTF8String:function.c_str()]];
      if (code != nil) {
        NSError* error = nil;
        pipeline->state = [device_ newComputePipelineStateWithFunction:code error:&error];
        reason = reason_in(error);
      }
    }
    if (pipeline->state == nil) fail<DeviceError>("Metal cannot build the kernel ", function, ": ", reason);
    if (const size_t width = pipeline->state.threadExecutionWidth; width != kSimdWidth) {
      fail<DeviceError>("the kernel ", function, " needs simdgroups of 32 threads, and this GPU's have ", width);
    }
    const size_t memory = device_.maxThreadgroupMemoryLength;
    const size_t declared = round_up<size_t>(pipeline->state.staticThreadgroupMemoryLength, kThreadgroupMemoryStep);
    pipeline->name = function;
    pipeline->max_threads = static_cast<uint32_t>(pipeline->state.maxTotalThreadsPerThreadgroup);
    if (pipeline->max_threads < kSimdWidth) {
      fail<DeviceError>("the kernel ", function, " may have only ", pipeline->max_threads, " threads in a group");
    }
    pipeline->max_threadgroup_bytes = memory - std::min(memory, declared);
    return pipeline;
  }

 private:
  id<MTLDevice> device_;
  id<MTLLibrary> library_;
};

class NativeCommandBuffer final : public CommandBuffer {
 public:
  explicit NativeCommandBuffer(id<MTLCommandQueue> queue) {
    @autoreleasepool {
      commands_ = [queue commandBuffer];
    }
    if (commands_ == nil) fail<DeviceError>("Metal cannot make a command buffer");
  }
  // Metal ends the process if an encoder is released while it is open.
  ~NativeCommandBuffer() override {
    @autoreleasepool {
      end_encoding();
      commands_ = nil;
    }
  }

  void dispatch(const Pipeline& pipeline, const Grid& grid, std::span<const Slot> slots) override {
    @autoreleasepool {
      if (compute_ == nil) compute_ = [commands_ computeCommandEncoder];
      [compute_ setComputePipelineState:static_cast<const NativePipeline&>(pipeline).state];
      for (size_t i = 0; i < slots.size(); ++i) {
        const Slot& slot = slots[i];
        if (slot.place.storage != nullptr) {
          [compute_ setBuffer:NativeStorage::buffer_at(slot.place) offset:slot.place.offset atIndex:i];
        } else {
          [compute_ setBytes:slot.bytes.data() length:slot.bytes.size() atIndex:i];
        }
      }
      // An encoder keeps the length, which would count against the kernels that follow.
      const size_t threadgroup_bytes = round_up(grid.threadgroup_bytes, kThreadgroupMemoryStep);
      if (threadgroup_bytes > 0) [compute_ setThreadgroupMemoryLength:threadgroup_bytes atIndex:0];
      [compute_ dispatchThreadgroups:native_size(grid.groups) threadsPerThreadgroup:native_size(grid.threads)];
      if (threadgroup_bytes > 0) [compute_ setThreadgroupMemoryLength:0 atIndex:0];
    }
    if (compute_ == nil) fail<DeviceError>("Metal cannot make a compute encoder");
  }

  void blit(Place destination, Place source, size_t bytes) override {
    @autoreleasepool {
      end_encoding();
      // Metal orders encoders by what they touch, so a copy that has its own may read what the last one wrote.
      id<MTLBlitCommandEncoder> encoder = [commands_ blitCommandEncoder];
      [encoder copyFromBuffer:NativeStorage::buffer_at(source)
                 sourceOffset:source.offset
                     toBuffer:NativeStorage::buffer_at(destination)
            destinationOffset:destination.offset
                         size:bytes];
      [encoder endEncoding];
      if (encoder != nil) return;
    }
    fail<DeviceError>("Metal cannot make a blit encoder");
  }

  void commit() override {
    @autoreleasepool {
      end_encoding();
      [commands_ commit];
    }
  }

  bool ended() const override {
    const MTLCommandBufferStatus status = commands_.status;
    return status == MTLCommandBufferStatusCompleted || status == MTLCommandBufferStatusError;
  }

  void wait() const override {
    @autoreleasepool {
      [commands_ waitUntilCompleted];
    }
  }

  std::optional<std::string> failure() const override {
    @autoreleasepool {
      NSError* error = commands_.error;
      if (commands_.status == MTLCommandBufferStatusCompleted && error == nil) return std::nullopt;
      return reason_in(error);
    }
  }

  double gpu_seconds() const override { return commands_.GPUEndTime - commands_.GPUStartTime; }

 private:
  void end_encoding() {
    [compute_ endEncoding];
    compute_ = nil;
  }

  id<MTLCommandBuffer> commands_;
  id<MTLComputeCommandEncoder> compute_;
};

GpuInfo describe(id<MTLDevice> device) {
  @autoreleasepool {
    return {text_of(device.name), static_cast<bool>([device supportsFamily:MTLGPUFamilyApple7]),
            static_cast<bool>(device.hasUnifiedMemory), device.maxBufferLength, device.recommendedMaxWorkingSetSize};
  }
}

class NativeGpu final : public Gpu {
 public:
  NativeGpu(id<MTLDevice> device, id<MTLCommandQueue> queue)
      : device_(device), queue_(queue), info_(describe(device)) {}

  const GpuInfo& info() const override { return info_; }
  size_t allocated_bytes() const override { return device_.currentAllocatedSize; }

  std::unique_ptr<Storage> allocate(size_t bytes, bool shared) const override {
    @autoreleasepool {
      id<MTLBuffer> buffer =
          [device_ newBufferWithLength:bytes
                               options:shared ? MTLResourceStorageModeShared : MTLResourceStorageModePrivate];
      return buffer != nil ? std::make_unique<NativeStorage>(buffer, shared) : nullptr;
    }
  }

  std::unique_ptr<Storage> wrap(std::span<std::byte> pages) const override {
    if (!is_in_one_region(pages)) return nullptr;
    @autoreleasepool {
      id<MTLBuffer> buffer = [device_ newBufferWithBytesNoCopy:pages.data()
                                                        length:pages.size()
                                                       options:MTLResourceStorageModeShared
                                                   deallocator:nil];
      return buffer != nil ? std::make_unique<NativeStorage>(buffer, true) : nullptr;
    }
  }

  std::unique_ptr<const Library> compile(const std::string& source) const override {
    std::string reason;
    @autoreleasepool {
      MTLCompileOptions* options = [MTLCompileOptions new];
      options.languageVersion = MTLLanguageVersion3_0;
      // Fast math assumes that there is no NaN or infinity. The newer way to say this needs macOS 15.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
      options.fastMathEnabled = NO;
#pragma clang diagnostic pop
      NSError* error = nil;
      id<MTLLibrary> library = [device_ newLibraryWithSource:[NSString stringWithUTF8String:source.c_str()]
                                                     options:options
                                                       error:&error];
      if (library != nil) return std::make_unique<NativeLibrary>(device_, library);
      reason = reason_in(error);
    }
    fail<DeviceError>("Metal cannot compile a kernel of hotgraph's: ", reason);
  }

  std::unique_ptr<CommandBuffer> command_buffer() const override {
    return std::make_unique<NativeCommandBuffer>(queue_);
  }

 private:
  id<MTLDevice> device_;
  id<MTLCommandQueue> queue_;
  GpuInfo info_;
};

}  // namespace

std::vector<GpuInfo> list_gpus() {
  std::vector<GpuInfo> gpus;
  @autoreleasepool {
    NSArray<id<MTLDevice>>* devices = MTLCopyAllDevices();
    for (NSUInteger i = 0; i < devices.count; ++i) gpus.push_back(describe([devices objectAtIndex:i]));
  }
  return gpus;
}

std::unique_ptr<const Gpu> open_gpu(size_t index) {
  @autoreleasepool {
    NSArray<id<MTLDevice>>* devices = MTLCopyAllDevices();
    id<MTLDevice> device = index < devices.count ? [devices objectAtIndex:index] : nil;
    id<MTLCommandQueue> queue = [device newCommandQueue];
    if (queue != nil) return std::make_unique<NativeGpu>(device, queue);
  }
  fail<DeviceError>("Metal cannot make a command queue on metal:", index);
}

}  // namespace hotgraph::metal
