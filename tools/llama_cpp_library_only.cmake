# llama-cpp-python forces this option on, and then compiles a large library that it never loads.
set(LLAMA_BUILD_COMMON OFF)
