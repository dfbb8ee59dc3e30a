cmake_minimum_required(VERSION 3.18)
project(refnx LANGUAGES C)

option(REFNX_WERROR "Treat warnings as errors" OFF)
# Homebrew's libomp aborts a process that already has PyTorch's.
option(REFNX_DISPATCH "Take threads from libdispatch, and not from OpenMP" ${APPLE})

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(.)

# A fused multiply-add that the source did not ask for would change results.
if(MSVC)
  add_compile_options(/fp:precise /W3 $<$<BOOL:${REFNX_WERROR}>:/WX>)
  set(avx2_flags /arch:AVX2)
  set(avx512_flags /arch:AVX512)
else()
  add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)
  add_compile_options(-Wall -Wextra -Wshadow -Wpedantic $<$<BOOL:${REFNX_WERROR}>:-Werror>)
  set(avx2_flags -mavx2 -mfma -mf16c)
  if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # On Windows, GCC spills AVX vectors with aligned moves to a stack that it has not aligned.
    list(APPEND avx2_flags -Wa,-muse-unaligned-vector-move)
  endif()
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl
                   -mprefer-vector-width=512)
endif()

add_library(refnx MODULE runtime.c select.c reference/accumulator.c)
set_target_properties(refnx PROPERTIES PREFIX "lib" SUFFIX ".so")
if(WIN32)
  set_target_properties(refnx PROPERTIES SUFFIX ".dll")
else()
  target_link_libraries(refnx PRIVATE m)
endif()

if(NOT REFNX_DISPATCH)
  find_package(OpenMP COMPONENTS C)
endif()
if(REFNX_DISPATCH)
  target_compile_definitions(refnx PRIVATE REFNX_DISPATCH)
  # On macOS it is part of the C library.
  if(NOT APPLE)
    target_link_libraries(refnx PRIVATE dispatch)
  endif()
elseif(OpenMP_C_FOUND AND MINGW)
  # Python does not search PATH for the DLLs that a library needs, and would miss libgomp's.
  target_compile_options(refnx PRIVATE -fopenmp)
  target_link_options(refnx PRIVATE -fopenmp -static)
elseif(OpenMP_C_FOUND)
  target_link_libraries(refnx PRIVATE OpenMP::OpenMP_C)
else()
  message(WARNING "OpenMP was not found, so refnx will run on one thread")
endif()

set(isas portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  list(APPEND isas avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  list(APPEND isas neon)
endif()

set(per_isa_sources
  table.c
  reference/calls.c
  reference/elementary.c
  reference/map.c
  reference/product.c
  reference/product_exact.c
  reference/product_integer.c
  reference/product_settle.c
  reference/product_stepwise.c
  reference/product_tensor_core.c
  reference/rows.c
  reference/unpack.c
  reference/winograd_exact.c
  tuned/channels.c
  tuned/conv.c
  tuned/copy.c
  tuned/direct.c
  tuned/products.c
  tuned/rows.c
  tuned/strip.c
  tuned/weights.c
  tuned/windows.c
  tuned/winograd.c
)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # Without these, GCC on x86 leaves independent chains of operations one after the other.
  set_source_files_properties(reference/elementary.c PROPERTIES
                              COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()
foreach(isa IN LISTS isas)
  string(TOUPPER ${isa} macro)
  add_library(${isa} OBJECT ${per_isa_sources})
  target_compile_definitions(${isa} PRIVATE ISA_${macro})
  target_compile_options(${isa} PRIVATE ${${isa}_flags})
  target_compile_definitions(refnx PRIVATE REFNX_WITH_${macro})
  target_sources(refnx PRIVATE $<TARGET_OBJECTS:${isa}>)
endforeach()

# The product of bytes once more, for the CPUs that have an instruction for it.
if(avx512 IN_LIST isas)
  set(dots_isa avx512)
  set(dots_flags ${avx512_flags} $<$<NOT:$<BOOL:${MSVC}>>:-mavx512vnni>)
elseif(neon IN_LIST isas AND NOT MSVC)
  set(dots_isa neon)
  set(dots_flags -march=armv8.2-a+dotprod)
endif()
if(dots_isa)
  string(TOUPPER ${dots_isa} macro)
  add_library(byte_dots OBJECT reference/product_integer.c)
  target_compile_definitions(byte_dots PRIVATE ISA_${macro} BYTE_DOTS)
  target_compile_options(byte_dots PRIVATE ${dots_flags})
  target_compile_definitions(${dots_isa} PRIVATE WITH_BYTE_DOTS)
  target_sources(refnx PRIVATE $<TARGET_OBJECTS:byte_dots>)
endif()

install(TARGETS refnx DESTINATION refnx/lib)
install(FILES refnx.h DESTINATION refnx/lib)

# pytest warns, in every run, that it cannot rewrite the import hook of a plugin's editable install.
if(SKBUILD_STATE STREQUAL "editable")
  set(quiet_hook ${CMAKE_CURRENT_BINARY_DIR}/refnx_onnx_quiet.pth)
  file(WRITE ${quiet_hook} "import sys; [setattr(m, '__doc__', 'PYTEST_DONT_REWRITE') "
             "for n, m in list(sys.modules.items()) if 'refnx_onnx' in n and 'editable' in n]\n")
  install(FILES ${quiet_hook} DESTINATION .)
endif()
