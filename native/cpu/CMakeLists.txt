file(GLOB sources CONFIGURE_DEPENDS *.cpp)
hotgraph_add_objects(hotgraph_cpu ${sources})
# Integer tensors wrap, and nothing reads errno or traps, which lets the plain loops be vectorised.
target_compile_options(hotgraph_cpu PRIVATE -fwrapv -ftree-vectorize -fno-math-errno -fno-trapping-math)

# Builds sources in simd/ for one instruction set, in a namespace of that name. An extension for dot products of bytes
# needs only those that multiply bytes.
set(byte_sources simd/decoding.cpp simd/integer.cpp)
set(all_sources simd/routines.cpp ${byte_sources})
function(add_instruction_set name sources)
  set(target hotgraph_cpu_${name})
  hotgraph_add_objects(${target} ${${sources}})
  target_compile_definitions(${target} PRIVATE HOTGRAPH_ISA=${name})
  target_compile_options(${target} PRIVATE ${ARGN} -ffp-contract=off -fno-math-errno)
  string(TOUPPER ${name} macro)
  target_compile_definitions(hotgraph_cpu PRIVATE HOTGRAPH_HAS_${macro})
endfunction()
# Its casts of bytes are plain loops.
set_source_files_properties(simd/integer.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

set(processor ${CMAKE_SYSTEM_PROCESSOR})
if(CMAKE_OSX_ARCHITECTURES)
  set(processor "${CMAKE_OSX_ARCHITECTURES}")
endif()

add_instruction_set(portable all_sources)
if(processor MATCHES "^(x86_64|amd64|AMD64)$")
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
  add_instruction_set(avx2 all_sources -mavx2 -mfma -mf16c)
  add_instruction_set(avx2_vnni byte_sources -mavx2 -mfma -mf16c -mavxvnni)
  add_instruction_set(avx512 all_sources ${avx512})
  add_instruction_set(avx512_vnni byte_sources ${avx512} -mavx512vnni)
elseif(processor MATCHES "^(aarch64|arm64)$")
  add_instruction_set(neon all_sources)
  # Apple's compilers take the extension for granted.
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_instruction_set(neon_dotprod byte_sources -march=armv8.2-a+dotprod)
  endif()
endif()
