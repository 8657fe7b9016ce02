// Finds the back ends, and chooses a device.

#include "runtime/drivers.h"

#include <dlfcn.h>

#include <cctype>
#include <charconv>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"
#include "runtime/stand_in.h"

namespace hotgraph {
namespace {

/// A back end that this installation does not have.
class MissingDriver final : public Driver {
 public:
  explicit MissingDriver(DeviceInfo info) : info_(std::move(info)) {}
  std::vector<DeviceInfo> devices(const BackendOptions& /*options*/) const override { return {info_}; }
  std::unique_ptr<Backend> open(int /*index*/, const BackendOptions& /*options*/) const override {
    throw DeviceError(info_.reason);
  }

 private:
  DeviceInfo info_;
};

/// The module lies beside this library, and stays loaded for good.
const Driver* load_cuda_module(std::string& failure) {
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&load_cuda_module), &self);
  const auto path =
      std::filesystem::path(self.dli_fname != nullptr ? self.dli_fname : "").replace_filename("libhotgraph_cuda.so");
  if (std::error_code error; !std::filesystem::exists(path, error)) {
    failure = "this build of hotgraph has no CUDA back end; install it again with nvcc on the PATH";
    return nullptr;
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, kCudaEntryPoint) : nullptr;
  if (entry == nullptr) {
    const char* cause = dlerror();  // NOLINT(concurrency-mt-unsafe)
    failure = cat("the CUDA back end does not load: ", printable(cause != nullptr ? cause : path.native()));
    return nullptr;
  }
  failure = cat(printable(path.native()), " belongs to another version of hotgraph than " HOTGRAPH_VERSION);
  return reinterpret_cast<DriverEntryPoint>(entry)(HOTGRAPH_VERSION);
}

const Driver& cuda_driver() {
  static const Driver& driver = []() -> const Driver& {
    std::string failure;
    if (const Driver* loaded = load_cuda_module(failure)) return *loaded;
    std::error_code error;
    static const MissingDriver missing({"cuda", "", false, std::filesystem::exists("/dev/nvidiactl", error), failure});
    return missing;
  }();
  return driver;
}

const Driver& metal_driver() {
  static const MissingDriver missing({"metal", "", false, false, "this build of hotgraph has no Metal back end"});
  return missing;
}

struct Kind {
  std::string_view name;
  const Driver& (*driver)();
  bool is_gpu;
};
constexpr std::array<Kind, 3> kKinds{
    {{"cuda", cuda_driver, true}, {"metal", metal_driver, true}, {"cpu", cpu_driver, false}}};

BackendOptions backend_options(const RuntimeOptions& options) {
  return {options.threads, options.vendor_libraries, options.library_dirs};
}

struct Request {
  const Kind* kind = nullptr;  ///< Null for a name that is not a device's.
  std::optional<int> index;
};

Request parse(std::string_view name) {
  const size_t colon = name.find(':');
  const auto* kind = std::ranges::find(kKinds, name.substr(0, colon), &Kind::name);
  if (kind == kKinds.end()) return {};
  if (colon == std::string_view::npos) return {kind, std::nullopt};
  int index = -1;
  const auto [end, error] = std::from_chars(name.data() + colon + 1, name.data() + name.size(), index);
  return kind->is_gpu && end == name.data() + name.size() && index >= 0 ? Request{kind, index} : Request{};
}

std::string normalized(std::string_view name) {
  const size_t first = std::min(name.find_first_not_of(" \t\r\n"), name.size());
  std::string result(name.substr(first, name.find_last_not_of(" \t\r\n") + 1 - first));
  for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

/// The first usable device of a kind that has this index, or any. The others add their reasons to the lists.
std::optional<std::string> find_device(const Request& request, const RuntimeOptions& options,
                                       std::vector<std::string>& reasons, std::vector<std::string>& passed_over) {
  const std::vector<DeviceInfo> found = request.kind->driver().devices(backend_options(options));
  const size_t reasons_before = reasons.size();
  for (const DeviceInfo& device : found) {
    const std::optional<int> index = parse(device.name).index;
    if (request.index && index && index != request.index) continue;
    if (device.usable) return device.name;
    reasons.push_back(cat(device.name, ": ", device.reason));
    if (device.present) passed_over.push_back(reasons.back());
  }
  if (reasons.size() == reasons_before) {
    reasons.push_back(
        cat("this machine has ", found.size(), ' ', request.kind->name, found.size() == 1 ? " device" : " devices"));
  }
  return std::nullopt;
}

}  // namespace

std::vector<DeviceInfo> devices(const RuntimeOptions& options) {
  std::vector<DeviceInfo> all;
  for (const Kind& kind : kKinds) {
    for (DeviceInfo& device : kind.driver().devices(backend_options(options))) all.push_back(std::move(device));
  }
  return all;
}

DeviceChoice choose_device(std::string_view request, const RuntimeOptions& options) {
  std::string name = normalized(request);
  if (name.starts_with(detail::kStandIn)) return {name, ""};
  std::string asked = quote(request);
  const char* variable = std::getenv("HOTGRAPH_DEVICE");  // NOLINT(concurrency-mt-unsafe)
  if (name == "auto" && variable != nullptr && !normalized(variable).empty()) {
    name = normalized(variable);
    asked = cat(quote(variable), " (from HOTGRAPH_DEVICE)");
  }

  std::vector<Request> candidates;
  for (const Kind& kind : kKinds) {
    if (name == "auto" || (name == "gpu" && kind.is_gpu)) candidates.push_back({&kind, std::nullopt});
  }
  if (candidates.empty()) candidates.push_back(parse(name));
  if (candidates[0].kind == nullptr) {
    fail<DeviceError>("unknown device ", asked, "; expected auto, gpu, cuda, cuda:N, metal or cpu");
  }

  std::vector<std::string> reasons;
  std::vector<std::string> passed_over;
  for (const Request& candidate : candidates) {
    const auto device = find_device(candidate, options, reasons, passed_over);
    if (!device) continue;
    const bool warn = name == "auto" && !passed_over.empty();
    return {*device, warn ? cat("using ", *device, " because a GPU is not usable: ", join(passed_over, "; ")) : ""};
  }
  fail<DeviceError>("device ", asked, " is not available: ", join(reasons, "; "));
}

std::unique_ptr<Backend> detail::open_backend(std::string_view device, const RuntimeOptions& options) {
  if (options.threads < 0) fail<InputError>("threads must not be negative, but is ", options.threads);
  if (device.starts_with(kStandIn)) return make_stand_in(open_backend("cpu", options), device);
  const Request request = parse(device);
  return request.kind->driver().open(request.index.value_or(0), backend_options(options));
}

}  // namespace hotgraph
