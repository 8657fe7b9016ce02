#include "cpu/machine.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <memory>
#include <thread>
#include <vector>

#include "base/text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sched.h>
#endif

namespace hotgraph::cpu {
namespace {

/// From the narrowest to the widest.
std::vector<const Routines*> available_routines() {
  std::vector<const Routines*> available{&portable::routines()};
#if defined(HOTGRAPH_HAS_AVX2) && defined(HOTGRAPH_HAS_AVX512)
  // These also ask whether the system saves the wide registers. Not every compiler knows F16C by name.
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (!has_f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return available;
  available.push_back(&avx2::routines());
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    available.push_back(&avx512::routines());
  }
#elif defined(HOTGRAPH_HAS_NEON)
  available.push_back(&neon::routines());
#endif
  return available;
}

#if defined(__linux__)

/// The start of a small file, or nothing if it cannot be read.
std::string read_text(const std::string& path) {
  const auto close = [](std::FILE* file) { static_cast<void>(std::fclose(file)); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "re"), close);
  std::string text(4096, '\0');
  text.resize(file ? std::fread(text.data(), 1, text.size(), file.get()) : 0);
  return text;
}

/// The tightest quota, in cores, on the way from the process's group up to the root. `marker` precedes the group's
/// path in /proc/self/cgroup, and `limit_of` gives a folder's quota and period as text.
template <class Limit>
int64_t quota_in(const std::string& root, std::string_view marker, const Limit& limit_of) {
  const std::string groups = cat('\n', read_text("/proc/self/cgroup"));
  std::string group;
  if (const size_t line = groups.find(marker); line != std::string::npos) {
    const size_t start = groups.find('/', line);
    if (start != std::string::npos) group = groups.substr(start, groups.find('\n', start) - start);
  }
  int64_t cores = std::numeric_limits<int>::max();
  while (true) {
    const std::string limit = limit_of(root + group);
    char* rest = nullptr;
    const int64_t quota = std::strtoll(limit.c_str(), &rest, 10);
    const int64_t period = std::strtoll(rest, nullptr, 10);
    if (quota > 0 && period > 0) cores = std::min(cores, ceil_div(quota, period));
    if (group.empty()) return cores;
    group.resize(group.rfind('/'));
  }
}

int quota_cores() {
  const auto unified = [](const std::string& folder) { return read_text(folder + "/cpu.max"); };
  const auto legacy = [](const std::string& folder) {
    return read_text(folder + "/cpu.cfs_quota_us") + read_text(folder + "/cpu.cfs_period_us");
  };
  return static_cast<int>(
      std::min({quota_in("/sys/fs/cgroup", "\n0::", unified), quota_in("/sys/fs/cgroup/cpu", ":cpu,cpuacct:", legacy),
                quota_in("/sys/fs/cgroup/cpu", ":cpu:", legacy)}));
}

#endif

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

int usable_cores() {
  int cores = static_cast<int>(std::thread::hardware_concurrency());
#if defined(__linux__)
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) cores = CPU_COUNT(&mask);
  cores = std::min(cores, quota_cores());
#endif
  return std::max(cores, 1);
}

}  // namespace hotgraph::cpu
