# The Metal emulator, and the Metal back end built on it. Nothing here is installed.
#
# Clang compiles the Objective-C++. Everything else comes from the project's own compiler, so the ordinary libhotgraph
# and Python module serve.

find_program(CMAKE_OBJCXX_COMPILER clang++-19 REQUIRED)
enable_language(OBJCXX)
set(CMAKE_OBJCXX_STANDARD 20)
set(CMAKE_OBJCXX_EXTENSIONS OFF)
set(CMAKE_OBJCXX_VISIBILITY_PRESET hidden)
set(CMAKE_OBJCXX_FLAGS_RELEASE "")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)

file(REAL_PATH ${CMAKE_OBJCXX_COMPILER} clang)
cmake_path(SET llvm_root NORMALIZE ${clang}/../..)
find_path(CLANG_HEADERS clang/Frontend/CompilerInstance.h PATHS ${llvm_root}/include NO_DEFAULT_PATH REQUIRED)
find_library(CLANG_LIBRARY clang-cpp PATHS ${llvm_root}/lib NO_DEFAULT_PATH REQUIRED)
find_library(LLVM_LIBRARY LLVM PATHS ${llvm_root}/lib NO_DEFAULT_PATH REQUIRED)
execute_process(COMMAND ${CMAKE_OBJCXX_COMPILER} -print-file-name=libclang_rt.asan-x86_64.so
  OUTPUT_VARIABLE asan_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
file(CREATE_LINK ${asan_runtime} ${CMAKE_CURRENT_BINARY_DIR}/libasan.so SYMBOLIC)

add_library(emulator_settings INTERFACE)
target_include_directories(emulator_settings INTERFACE . frameworks)
target_compile_options(emulator_settings INTERFACE -Wall -Wextra $<$<BOOL:${HOTGRAPH_WERROR}>:-Werror>
  "$<$<COMPILE_LANGUAGE:OBJCXX>:-fobjc-runtime=objfw;-fblocks;-fobjc-arc;-fobjc-arc-exceptions;-fno-objc-exceptions>")

# Clang's headers take long to read, and the time of a compilation is spent in its library, not in this code.
file(GLOB compiler_sources CONFIGURE_DEPENDS compiler/*.cpp)
add_library(emulator_compiler OBJECT ${compiler_sources})
target_link_libraries(emulator_compiler PRIVATE emulator_settings)
target_include_directories(emulator_compiler SYSTEM PRIVATE ${CLANG_HEADERS})
target_compile_options(emulator_compiler PRIVATE -O0)
set_target_properties(emulator_compiler PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# What is cached on disk is stale once the compiler changes.
file(GLOB compiler_files CONFIGURE_DEPENDS compiler/* msl/stdlib/thread.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${compiler_files})
set(digest "")
foreach(path IN LISTS compiler_files)
  file(READ ${path} text)
  string(SHA1 digest "${digest}${text}")
endforeach()
set_source_files_properties(compiler/cache.cpp PROPERTIES COMPILE_DEFINITIONS
  "EMULATOR_COMPILER_DIGEST=\"${digest}\";EMULATOR_DEFAULT_CACHE=\"${CMAKE_CURRENT_BINARY_DIR}/cache\"")
set_source_files_properties(compiler/library.cpp PROPERTIES COMPILE_DEFINITIONS
  EMULATOR_MSL_HEADERS="${CMAKE_CURRENT_SOURCE_DIR}/msl")

file(GLOB sources CONFIGURE_DEPENDS gpu/*.cpp mock/*.cpp mock/*.mm)
add_library(metal_emulator SHARED ${sources})
target_link_libraries(metal_emulator PUBLIC emulator_settings
  PRIVATE emulator_compiler ${CLANG_LIBRARY} ${LLVM_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(metal_emulator PRIVATE LINKER:--no-undefined,-z,nodelete)

add_executable(metal_probe probe.mm)
target_link_libraries(metal_probe PRIVATE metal_emulator)

function(add_emulated_module name)
  add_library(${name} MODULE ${HOTGRAPH_METAL_HOST_SOURCES})
  target_link_libraries(${name} PRIVATE metal_emulator hotgraph_settings)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/metal_src)
  # In a target that Clang compiles, CMake would take GCC's precompiled headers for objects too.
  foreach(part hotgraph_metal_objects hotgraph_base hotgraph_ir hotgraph_device)
    target_link_libraries(${name} PRIVATE "$<FILTER:$<TARGET_OBJECTS:${part}>,INCLUDE,\\.o$>")
    add_dependencies(${name} ${part})
  endforeach()
  target_link_options(${name} PRIVATE LINKER:--gc-sections,-z,nodelete)
endfunction()

add_emulated_module(hotgraph_metal_emulated)
# It finds the sanitizer's functions in libasan.so, which must be preloaded.
add_emulated_module(hotgraph_metal_sanitized)
target_compile_options(hotgraph_metal_sanitized PRIVATE -fsanitize=address -gline-tables-only)

add_custom_target(metal_tests DEPENDS metal_probe hotgraph_metal_emulated hotgraph_metal_sanitized)
