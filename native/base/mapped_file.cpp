#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/text.h"

namespace hotgraph {
namespace {

class Descriptor {
 public:
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  explicit Descriptor(const std::filesystem::path& path)
      : number_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_with_errno(const std::string& name) {
  const int code = errno;
  if (code == ENOENT || code == ENOTDIR) fail<ModelError>(name, " does not exist");
  if (code == ENOMEM) fail<OutOfMemoryError>("there is no room to map ", name);
  fail<ModelError>(name, " cannot be read: ", std::generic_category().message(code));
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const std::string name = quote(path.native());
  if (path.native().find('\0') != std::string::npos) fail<ModelError>(name, " is not a path: it holds a NUL character");

  const Descriptor file(path);
  struct stat status = {};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_with_errno(name);
  if (S_ISDIR(status.st_mode)) fail<ModelError>(name, " is a directory, not a file");
  if (!S_ISREG(status.st_mode)) fail<ModelError>(name, " is not a regular file");
  if (status.st_size == 0) return;

  size_ = static_cast<size_t>(status.st_size);
  address_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address_ == MAP_FAILED) fail_with_errno(name);
}

MappedFile::~MappedFile() {
  if (address_) munmap(address_, size_);
}

}  // namespace hotgraph
