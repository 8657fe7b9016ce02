#include "cpu/machine.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <vector>

#include "base/text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif
#if defined(HOTGRAPH_HAS_NEON_DOTPROD)
#include <sys/auxv.h>
#endif

/// Defines routines() for an extension of `base` that changes only how bytes are multiplied.
#define HOTGRAPH_EXTEND(base, extension)       \
  namespace extension {                        \
  const DecodingRoutines& decoding_routines(); \
  const IntegerRoutines& integer_routines();   \
  static const Routines& routines() {          \
    static const Routines kRoutines = [] {     \
      Routines extended = base::routines();    \
      extended.name = #extension;              \
      extended.decoding = decoding_routines;   \
      extended.integer = integer_routines;     \
      return extended;                         \
    }();                                       \
    return kRoutines;                          \
  }                                            \
  }

namespace hotgraph::cpu {

#if defined(HOTGRAPH_HAS_AVX2) && defined(HOTGRAPH_HAS_AVX512)
HOTGRAPH_EXTEND(avx2, avx2_vnni)
HOTGRAPH_EXTEND(avx512, avx512_vnni)
#elif defined(HOTGRAPH_HAS_NEON_DOTPROD)
HOTGRAPH_EXTEND(neon, neon_dotprod)
#endif

namespace {

/// From the narrowest to the widest.
std::vector<const Routines*> available_routines() {
  std::vector<const Routines*> available{&portable::routines()};
#if defined(HOTGRAPH_HAS_AVX2) && defined(HOTGRAPH_HAS_AVX512)
  // These also ask whether the system saves the wide registers. Not every compiler knows F16C and AVX-VNNI by name.
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (!has_f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return available;
  available.push_back(&avx2::routines());
  constexpr unsigned kAvxVnni = 1U << 4;
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & kAvxVnni)) available.push_back(&avx2_vnni::routines());
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    available.push_back(&avx512::routines());
    if (__builtin_cpu_supports("avx512vnni")) available.push_back(&avx512_vnni::routines());
  }
#elif defined(HOTGRAPH_HAS_NEON)
  available.push_back(&neon::routines());
#if defined(HOTGRAPH_HAS_NEON_DOTPROD)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) available.push_back(&neon_dotprod::routines());
#endif
#endif
  return available;
}

}  // namespace

const Routines& choose_routines() {
  const std::vector<const Routines*> available = available_routines();
  const char* request = std::getenv("HOTGRAPH_CPU_ISA");
  if (!request || !*request) return *available.back();
  std::string wanted = request;
  for (char& letter : wanted) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::vector<std::string_view> names;
  for (const Routines* routines : available) {
    if (wanted == routines->name) return *routines;
    names.emplace_back(routines->name);
  }
  fail<DeviceError>("HOTGRAPH_CPU_ISA is ", quote(request), ", but this processor offers only ", join(names));
}

std::string processor_name() {
  std::array<char, 128> brand{};
#if defined(__APPLE__)
  size_t size = brand.size() - 1;
  sysctlbyname("machdep.cpu.brand_string", brand.data(), &size, nullptr, 0);
#elif defined(__x86_64__)
  for (unsigned part = 0; part < 3; ++part) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid(0x80000002 + part, &eax, &ebx, &ecx, &edx);
    const std::array words{eax, ebx, ecx, edx};
    std::copy_n(reinterpret_cast<const char*>(words.data()), sizeof words, brand.data() + part * sizeof words);
  }
#endif
  const std::string_view name = brand.data();
  const size_t first = name.find_first_not_of(' ');
  if (first == std::string_view::npos) return "CPU";
  return printable(name.substr(first, name.find_last_not_of(' ') + 1 - first));
}

}  // namespace hotgraph::cpu
