# The libFuzzer targets. This is a project of its own, since all that they link is compiled by Clang with sanitizers.
cmake_minimum_required(VERSION 3.24)
project(hotgraph_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Threads REQUIRED)

cmake_path(SET native NORMALIZE ${PROJECT_SOURCE_DIR}/../../native)
include_directories(${native} ${native}/include)
add_compile_definitions(HOTGRAPH_VERSION="fuzz" HOTGRAPH_ISA=portable HOTGRAPH_HAS_PORTABLE)
add_compile_options(-gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
                    -fno-sanitize=vptr,function -Wno-deprecated-declarations)
add_link_options(-fsanitize=address,undefined,fuzzer)

function(add_layers name)
  list(TRANSFORM ARGN PREPEND ${native}/)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
  target_precompile_headers(${name} PRIVATE precompiled.h)
endfunction()

add_layers(readers base/*.cpp ir/*.cpp compose/*.cpp formats/*.cpp llm/checkpoint.cpp llm/checkpoint/*.cpp)
add_layers(engine passes/*.cpp device/*.cpp plan/*.cpp runtime/*.cpp load/*.cpp)
add_layers(kernels cpu/*.cpp)
target_compile_options(kernels PRIVATE -fwrapv)
target_link_libraries(engine PUBLIC kernels Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(kernels PUBLIC engine readers)

foreach(format gguf safetensors onnx)
  add_executable(fuzz_${format} ${format}.cpp sanitizers.cpp)
endforeach()
target_link_libraries(fuzz_gguf PRIVATE readers)
target_link_libraries(fuzz_safetensors PRIVATE readers)
target_link_libraries(fuzz_onnx PRIVATE engine)
target_sources(fuzz_onnx PRIVATE protobuf_mutator.cpp)
