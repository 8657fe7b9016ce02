// The device, and the buffers, libraries and pipelines that it makes.

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "compiler/library.h"
#include "mock/controls.h"
#import "mock/foundation.h"
#import "mock/objects.h"
#include "mock/regions.h"

using namespace emulator;

namespace {

constexpr unsigned long kWorkingSetBytes = 8UL << 30;

std::shared_ptr<const GuardedMemory> allocate(size_t bytes) {
  auto* memory = new GuardedMemory(bytes);
  controls().allocated_bytes += bytes;
  return {memory, [](const GuardedMemory* unused) {
            controls().allocated_bytes -= unused->bytes();
            delete unused;
          }};
}

bool is_length(size_t bytes) {
  return require(bytes > 0 && std::cmp_less_equal(bytes, controls().max_buffer_bytes.load()),
                 "a buffer has from 1 to maxBufferLength bytes");
}

std::nullptr_t fail(NSError** error, const std::string& description) {
  if (error != nullptr) *error = make_error(MTLLibraryErrorCompileFailure, description);
  return nil;
}

}  // namespace

@implementation MTLCompileOptions {
  bool _keepsIeeeRules;
}
- (BOOL)fastMathEnabled {
  return !_keepsIeeeRules;
}
- (void)setFastMathEnabled:(BOOL)enabled {
  _keepsIeeeRules = !enabled;
}
@synthesize languageVersion = _languageVersion;
@end

@implementation MockBuffer
- (void*)contents {
  return require(!_isPrivate, "the host has no address for a private buffer") ? _memory->data() : nullptr;
}
- (NSUInteger)length {
  return _memory->bytes();
}
@end

@interface MockFunction : NSObject <MTLFunction> {
 @public
  Kernel _kernel;
}
@end

@implementation MockFunction
@end

@interface MockLibrary : NSObject <MTLLibrary> {
 @public
  std::vector<Kernel> _kernels;
}
@end

@implementation MockLibrary
- (id<MTLFunction>)newFunctionWithName:(NSString*)name {
  const auto kernel = std::ranges::find(_kernels, name.UTF8String, &Kernel::name);
  if (kernel == _kernels.end()) return nil;
  MockFunction* function = [MockFunction new];
  function->_kernel = *kernel;
  return function;
}
@end

@implementation MockPipelineState
- (NSUInteger)maxTotalThreadsPerThreadgroup {
  return _threadLimit;
}
- (NSUInteger)staticThreadgroupMemoryLength {
  return _pipeline->static_threadgroup_bytes();
}
- (NSUInteger)threadExecutionWidth {
  return kSimdWidth;
}
@end

@interface MockDevice : NSObject <MTLDevice>
@end

@implementation MockDevice
- (NSString*)name {
  return [NSString stringWithUTF8String:"Emulated Metal device"];
}
- (BOOL)hasUnifiedMemory {
  return YES;
}
- (NSUInteger)maxBufferLength {
  return controls().max_buffer_bytes;
}
- (NSUInteger)maxThreadgroupMemoryLength {
  return kMaxThreadgroupBytes;
}
- (unsigned long)recommendedMaxWorkingSetSize {
  return kWorkingSetBytes;
}
- (NSUInteger)currentAllocatedSize {
  return controls().allocated_bytes;
}
- (BOOL)supportsFamily:(MTLGPUFamily)family {
  return family <= controls().gpu_family;
}
- (id<MTLCommandQueue>)newCommandQueue {
  return [MockCommandQueue new];
}

- (id<MTLBuffer>)newBufferWithLength:(NSUInteger)length options:(MTLResourceOptions)options {
  if (!is_length(length)) return nil;
  if (is_due(controls().failing_allocation) || self.currentAllocatedSize + length > kWorkingSetBytes) return nil;
  MockBuffer* buffer = [MockBuffer new];
  buffer->_memory = allocate(length);
  buffer->_isPrivate = options == MTLResourceStorageModePrivate;
  return buffer;
}

- (id<MTLBuffer>)newBufferWithBytesNoCopy:(void*)pointer
                                   length:(NSUInteger)length
                                  options:(MTLResourceOptions)options
                              deallocator:(void (^)(void*, NSUInteger))deallocator {
  const auto start = reinterpret_cast<uintptr_t>(pointer);
  const std::optional<Region> region = region_from(start);
  if (!is_length(length) ||
      !require((start | length) % getpagesize() == 0, "a buffer without a copy starts and ends with a page") ||
      !require(region && region->start <= start && start + length <= region->end,
               "a buffer without a copy lies within one region of memory") ||
      !require(options != MTLResourceStorageModePrivate, "a buffer without a copy cannot be private") ||
      !require(deallocator == nil, "the emulator calls no deallocator") || is_due(controls().failing_allocation)) {
    return nil;
  }
  controls().wrapped_bytes += length;
  MockBuffer* buffer = [MockBuffer new];
  buffer->_memory = std::make_shared<GuardedMemory>(pointer, length);
  return buffer;
}

- (id<MTLLibrary>)newLibraryWithSource:(NSString*)source options:(MTLCompileOptions*)options error:(NSError**)error {
  require(options != nil && !options.fastMathEnabled, "fast math is on, and assumes that there is no NaN or infinity");
  require(options.languageVersion == MTLLanguageVersion3_0, "the language version is not set to 3.0");
  ++controls().libraries;
  MockLibrary* library = [MockLibrary new];
  try {
    library->_kernels = compile_library(source.UTF8String);
  } catch (const std::exception& failure) {
    return fail(error, failure.what());
  }
  return library;
}

- (id<MTLComputePipelineState>)newComputePipelineStateWithFunction:(id<MTLFunction>)function error:(NSError**)error {
  if (!require(function != nil, "a pipeline needs a function")) return nil;
  const Kernel& kernel = static_cast<MockFunction*>(function)->_kernel;
  MockPipelineState* state = [MockPipelineState new];
  state->_pipeline = std::make_shared<Pipeline>(kernel);
  state->_threadLimit = std::min<int64_t>(kernel.signature.max_threads, controls().pipeline_thread_limit);
  if (state.staticThreadgroupMemoryLength > kMaxThreadgroupBytes) {
    return fail(error, kernel.name + " has more than 32 KiB of threadgroup memory");
  }
  return state;
}
@end

NSArray<id<MTLDevice>>* MTLCopyAllDevices() {
  std::vector<id> devices;
  while (std::ssize(devices) < controls().devices) devices.push_back([MockDevice new]);
  return new_array(std::move(devices));
}
