cmake_minimum_required(VERSION 3.24)
project(hotgraph VERSION 0.1.0 LANGUAGES CXX)

set(HOTGRAPH_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for wherever nvcc is found")
option(HOTGRAPH_PYTHON "Build the Python module" OFF)
option(HOTGRAPH_WERROR "Treat warnings as errors" OFF)
option(HOTGRAPH_PRECOMPILE "Precompile the standard headers, which is quicker but defeats ccache" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(APPLE)
  set(CMAKE_INSTALL_RPATH @loader_path)
else()
  set(CMAKE_INSTALL_RPATH $ORIGIN)
endif()

find_package(Threads REQUIRED)

# What every target of ours compiles with.
add_library(hotgraph_settings INTERFACE)
target_include_directories(hotgraph_settings INTERFACE native native/include)
target_compile_definitions(hotgraph_settings INTERFACE HOTGRAPH_VERSION="${PROJECT_VERSION}")
target_compile_options(hotgraph_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;$<$<BOOL:${HOTGRAPH_WERROR}>:-Werror>>")
if(APPLE OR CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # There, compilers would fuse multiplications with additions, which moves such things as the ties of Resize and Q4_0.
  target_compile_options(hotgraph_settings INTERFACE "$<$<NOT:$<COMPILE_LANGUAGE:CUDA>>:-ffp-contract=off>")
endif()

include(cmake/Exports.cmake)
include(cmake/Install.cmake)

# The shared and the static library are made of the same objects.
add_library(hotgraph SHARED)
add_library(hotgraph_static STATIC)
add_library(hotgraph::hotgraph ALIAS hotgraph)
add_library(hotgraph::static ALIAS hotgraph_static)
set_target_properties(hotgraph PROPERTIES EXPORT_NAME shared)
set_target_properties(hotgraph_static PROPERTIES EXPORT_NAME static OUTPUT_NAME hotgraph)
foreach(library hotgraph hotgraph_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/native/include>)
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_link_libraries(${library} PRIVATE -pthread ${CMAKE_DL_LIBS})
endforeach()
# What a program in C lacks.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_runtime INCLUDE REGEX "^((std)?c\\+\\+|m)$")
target_link_libraries(hotgraph_static INTERFACE "$<$<LINK_LANGUAGE:C>:${cxx_runtime}>")
# The C API, and of namespace hotgraph the functions, methods and type information that are marked HOTGRAPH_API.
hotgraph_export_only(hotgraph hotgraph_* _ZN8hotgraph* _ZNK8hotgraph* _ZTIN8hotgraph* _ZTSN8hotgraph* _ZTVN8hotgraph*)
hotgraph_install_shared(hotgraph)
hotgraph_install_static(hotgraph_static)

function(hotgraph_precompile target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(LENGTH sources count)
  if(HOTGRAPH_PRECOMPILE AND count GREATER 5)
    foreach(header algorithm array atomic cmath filesystem functional map memory mutex numeric optional ranges set span
        sstream string unordered_map variant vector)
      target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
    endforeach()
  endif()
endfunction()

# An object library that is a part of libhotgraph.
function(hotgraph_add_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE hotgraph_settings)
  hotgraph_precompile(${target})
  target_sources(hotgraph PRIVATE $<TARGET_OBJECTS:${target}>)
  target_sources(hotgraph_static PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

foreach(layer base ir compose formats passes device plan runtime trace graph load llm c_api)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/${layer}/*.cpp)
  if(sources)
    hotgraph_add_objects(hotgraph_${layer} ${sources})
  endif()
endforeach()

foreach(folder native/cpu cuda_src metal_src native/bindings)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

hotgraph_install_package()
