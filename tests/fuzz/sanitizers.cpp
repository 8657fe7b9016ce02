// A large tensor then finds no memory, which is an OutOfMemoryError, so no input spends long on honest work. Any other
// allocation of that size is a finding: a container has grown by what a small file claims.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=64";
}

extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }
