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

std::pair<time_t, long> written_at(const struct stat& status) {
#ifdef __APPLE__
  return {status.st_mtimespec.tv_sec, status.st_mtimespec.tv_nsec};
#else
  return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
#endif
}

[[noreturn]] void fail_with_errno(const std::string& name) {
  const int code = errno;
  if (code == ENOENT || code == ENOTDIR) fail<ModelError>(name, " does not exist");
  if (code == ENOMEM) fail<OutOfMemoryError>("there is no room to map ", name);
  fail<ModelError>(name, " cannot be read: ", std::generic_category().message(code));
}

}  // namespace

struct MappedFile::Source {
  explicit Source(const std::filesystem::path& path) : name(quote(path.native())), file(path) {}
  std::string name;
  Descriptor file;
  struct stat status = {};
};

MappedFile::MappedFile(const std::filesystem::path& path) {
  const std::string name = quote(path.native());
  if (path.native().find('\0') != std::string::npos) fail<ModelError>(name, " is not a path: it holds a NUL character");

  source_ = std::make_unique<Source>(path);
  const Descriptor& file = source_->file;
  struct stat& status = source_->status;
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_with_errno(name);
  if (S_ISDIR(status.st_mode)) fail<ModelError>(name, " is a directory, not a file");
  if (!S_ISREG(status.st_mode)) fail<ModelError>(name, " is not a regular file");
  if (status.st_size == 0) return;

  size_ = static_cast<size_t>(status.st_size);
  address_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address_ == MAP_FAILED) fail_with_errno(name);
}

void MappedFile::require_unchanged() const {
  struct stat now = {};
  if (fstat(source_->file.number(), &now) != 0) fail_with_errno(source_->name);
  if (now.st_size != source_->status.st_size || written_at(now) != written_at(source_->status)) {
    fail<ModelError>(source_->name, " has been overwritten since it was loaded; load it again");
  }
}

MappedFile::~MappedFile() {
  if (address_) munmap(address_, size_);
}

}  // namespace hotgraph
