// A small host for the emulator's own tests, which can be told to make a mistake.
//
//   metal_probe [MISTAKE] < source
//
// It compiles the source. If that has a kernel named `probe`, it runs two threadgroups of 64 threads with the floats
// 0 to 127 in buffer 0, room for 128 in private buffer 1, the number 128 in buffer 2, and 256 bytes of threadgroup
// memory in slot 0. It copies buffer 1 out and prints it. The exit status is 1 after any error or violation.

#import <Metal/Metal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <iterator>
#include <numeric>
#include <string>

#include "mock/controls.h"

namespace {

constexpr unsigned kThreads = 64;
constexpr unsigned kCount = 2 * kThreads;
constexpr size_t kBytes = kCount * sizeof(float);

bool fail(NSError* error) {
  std::fprintf(stderr, "error %ld: %s\n", error.code, error.localizedDescription.UTF8String);
  return false;
}

class Host {
 public:
  explicit Host(std::string mistake) : mistake_(std::move(mistake)) {
    if (makes("low-thread-limit")) emulator::controls().pipeline_thread_limit = kThreads / 2;
    if (makes("failed-allocation")) emulator::controls().failing_allocation = 2;
    if (makes("failed-command-buffer")) emulator::controls().failing_command_buffer = 1;
  }

  bool run(const std::string& source) {
    if (makes("no-pool")) static_cast<void>([[device_ newCommandQueue] commandBuffer]);
    @autoreleasepool {
      MTLCompileOptions* options = [MTLCompileOptions new];
      if (!makes("fast-math")) options.fastMathEnabled = NO;
      options.languageVersion = MTLLanguageVersion3_0;
      NSError* error = nil;
      id<MTLLibrary> library = [device_ newLibraryWithSource:[NSString stringWithUTF8String:source.c_str()]
                                                     options:options
                                                       error:&error];
      if (library == nil) return fail(error);
      id<MTLFunction> function = [library newFunctionWithName:[NSString stringWithUTF8String:"probe"]];
      if (function == nil) return true;
      pipeline_ = [device_ newComputePipelineStateWithFunction:function error:&error];
      return pipeline_ != nil ? allocate() && execute() : fail(error);
    }
  }

 private:
  bool makes(std::string_view mistake) const { return mistake_ == mistake; }

  /// Of these three pages, the last is a region of its own.
  void wrap_pages() const {
    const size_t page = getpagesize();
    auto* pages = static_cast<char*>(mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
    mprotect(pages + 2 * page, page, PROT_READ);
    [device_
        newBufferWithBytesNoCopy:pages + (makes("wrap-within-page") ? 16 : 0)
                          length:makes("wrap-two-regions") ? 3 * page
                                 : makes("wrap-half-page") ? page / 2
                                                           : page
                         options:makes("wrap-private") ? MTLResourceStorageModePrivate : MTLResourceStorageModeShared
                     deallocator:nil];
  }

  bool allocate() {
    if (mistake_.starts_with("wrap")) wrap_pages();
    input_ = [device_ newBufferWithLength:kBytes options:MTLResourceStorageModeShared];
    result_ = [device_ newBufferWithLength:makes("huge-buffer") ? device_.maxBufferLength + 1 : kBytes
                                   options:MTLResourceStorageModePrivate];
    output_ = [device_ newBufferWithLength:kBytes options:MTLResourceStorageModeShared];
    if (result_ == nil) {
      std::fputs("out of memory\n", stderr);
      return false;
    }
    if (makes("private-contents")) [result_ contents];
    std::iota(floats(input_), floats(input_) + kCount, 0.0F);
    return true;
  }

  void encode_dispatch(id<MTLComputeCommandEncoder> encoder) const {
    const unsigned counts[2048] = {kCount};
    const size_t count_bytes = makes("long-bytes") ? sizeof counts : makes("short-bytes") ? 2 : sizeof counts[0];
    const size_t offset = makes("misaligned-offset") ? 2 : makes("offset-past-end") ? kBytes : 0;
    const size_t threadgroup_bytes = makes("odd-threadgroup-memory")    ? 260
                                     : makes("much-threadgroup-memory") ? 32784
                                                                        : 256;
    if (!makes("no-pipeline")) [encoder setComputePipelineState:pipeline_];
    [encoder setBuffer:input_ offset:offset atIndex:0];
    [encoder setBuffer:result_ offset:0 atIndex:makes("wrong-slot") ? 3 : makes("slot-31") ? 31 : 1];
    [encoder setBytes:counts length:count_bytes atIndex:2];
    if (!makes("no-threadgroup-memory")) [encoder setThreadgroupMemoryLength:threadgroup_bytes atIndex:0];
    if (makes("early-end")) [encoder endEncoding];
    [encoder dispatchThreadgroups:MTLSizeMake(makes("empty-grid") ? 0 : kCount / kThreads, 1, 1)
            threadsPerThreadgroup:MTLSizeMake(kThreads, makes("many-threads") ? 17 : 1, 1)];
    if (!makes("no-end")) [encoder endEncoding];
  }

  void encode_copy(id<MTLBlitCommandEncoder> encoder) const {
    [encoder copyFromBuffer:result_
               sourceOffset:makes("long-copy") ? 4 : 0
                   toBuffer:makes("overlapping-copy") ? result_ : output_
          destinationOffset:0
                       size:makes("odd-copy") ? 3 : kBytes];
    [encoder endEncoding];
  }

  bool execute() const {
    id<MTLCommandBuffer> commands = [[device_ newCommandQueue] commandBuffer];
    encode_dispatch([commands computeCommandEncoder]);
    encode_copy([commands blitCommandEncoder]);
    if (!makes("no-commit")) [commands commit];
    if (makes("second-commit")) [commands commit];
    if (makes("early-reuse")) std::fill_n(floats(input_), kCount, 0.0F);
    if (!makes("no-wait")) [commands waitUntilCompleted];
    if (commands.status == MTLCommandBufferStatusError) return fail(commands.error);
    for (unsigned index = 0; index < kCount; ++index) std::printf("%.9g\n", floats(output_)[index]);
    return true;
  }

  static float* floats(id<MTLBuffer> buffer) { return static_cast<float*>([buffer contents]); }

  static id<MTLDevice> first_device() __attribute__((ns_returns_retained)) {
    @autoreleasepool {
      return [MTLCopyAllDevices() objectAtIndex:0];
    }
  }

  std::string mistake_;
  id<MTLDevice> device_ = first_device();
  id<MTLComputePipelineState> pipeline_;
  id<MTLBuffer> input_, result_, output_;
};

}  // namespace

int main(int count, char** arguments) {
  const bool succeeded = Host(count > 1 ? arguments[1] : "").run({std::istreambuf_iterator<char>(std::cin), {}});
  const emulator::Controls& controls = emulator::controls();
  const bool leaked = controls.objects != 0 || controls.allocated_bytes != 0;
  if (leaked) std::fputs("objects were leaked\n", stderr);
  return succeeded && !leaked && controls.violations == 0 ? 0 : 1;
}
