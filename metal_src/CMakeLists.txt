# The Metal back end, as a module that libhotgraph opens at run time. Its kernels are embedded as text, which macOS
# compiles as they are needed, so building it needs no Metal toolchain.

option(HOTGRAPH_METAL_EMULATOR "Build the Metal back end against the tests' emulator, which is never installed" OFF)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.metal *args.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
add_custom_command(OUTPUT ${embedded} DEPENDS embed.cmake ${kernels} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} "-DFILES=${kernels}" -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)

# It is declared even where nothing builds it, so that clang-tidy finds its files.
add_library(hotgraph_metal_objects OBJECT EXCLUDE_FROM_ALL ${sources} ${embedded})
hotgraph_precompile(hotgraph_metal_objects)
target_link_libraries(hotgraph_metal_objects PUBLIC hotgraph_settings)
target_include_directories(hotgraph_metal_objects PUBLIC .)
# What one dispatch may do: a second's work for a slow M1. The emulator's is small enough for tests to pass it.
set_source_files_properties(math/team.cpp PROPERTIES COMPILE_DEFINITIONS
  HOTGRAPH_METAL_DISPATCH_OPERATIONS=$<IF:$<PLATFORM_ID:Darwin>,5e11,2e7>)
# Likewise the least host memory that kernels use where it lies.
set_source_files_properties(host/allocator.cpp PROPERTIES COMPILE_DEFINITIONS
  HOTGRAPH_METAL_LEAST_WRAPPED_BYTES=$<IF:$<PLATFORM_ID:Darwin>,1048576,4096>)

set(HOTGRAPH_METAL_HOST_SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/host/gpu.mm)
if(NOT APPLE)
  if(HOTGRAPH_METAL_EMULATOR)
    add_subdirectory(${PROJECT_SOURCE_DIR}/tests/metal ${PROJECT_BINARY_DIR}/tests/metal)
  endif()
  return()
endif()

enable_language(OBJCXX)
add_library(hotgraph_metal_host OBJECT ${HOTGRAPH_METAL_HOST_SOURCES})
target_link_libraries(hotgraph_metal_host PRIVATE hotgraph_settings)
target_include_directories(hotgraph_metal_host PRIVATE .)
target_compile_options(hotgraph_metal_host PRIVATE -fobjc-arc -Wall -Wextra)
set_target_properties(hotgraph_metal_host PROPERTIES
  OBJCXX_STANDARD 20 OBJCXX_EXTENSIONS OFF OBJCXX_VISIBILITY_PRESET hidden)

# Apple asks a program that has no window to link CoreGraphics if it is to find the GPU.
set(frameworks "-framework Metal" "-framework Foundation" "-framework CoreGraphics")
add_library(hotgraph_metal MODULE)
target_link_libraries(hotgraph_metal PRIVATE
  hotgraph_metal_objects hotgraph_metal_host hotgraph_base hotgraph_ir hotgraph_device Threads::Threads ${frameworks})
target_link_options(hotgraph_metal PRIVATE LINKER:-dead_strip)
hotgraph_export_only(hotgraph_metal hotgraph_metal_driver)
set_target_properties(hotgraph_metal PROPERTIES LINKER_LANGUAGE CXX)
hotgraph_add_back_end(metal OBJECTS hotgraph_metal_objects hotgraph_metal_host LIBRARIES ${frameworks})
