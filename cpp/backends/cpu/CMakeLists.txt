add_library(fp8mm_cpu OBJECT
  backend.cpp block_sums.cpp code_table.cpp dequantize.cpp epilogue.cpp experts.cpp gemm.cpp gemm_plan.cpp
  instruction_set.cpp machine.cpp prepared_rows.cpp quantize.cpp rows_of_a.cpp scales.cpp segments.cpp
  selective.cpp settings.cpp slices.cpp sparse.cpp staging.cpp thread_memory.cpp thread_pool.cpp transform.cpp
  isa/portable.cpp)
find_package(Threads REQUIRED)
target_link_libraries(fp8mm_cpu PRIVATE fp8mm_options PUBLIC Threads::Threads)
set_target_properties(fp8mm_cpu PROPERTIES POSITION_INDEPENDENT_CODE ON)
# A fused multiply-add that the source didn't ask for would make instruction sets disagree.
target_compile_options(fp8mm_cpu PRIVATE -ffp-contract=off)
# Traps are off during a call. Knowing that, the compiler vectorises the activations' comparisons.
target_compile_options(fp8mm_cpu PRIVATE -fno-trapping-math)

function(fp8mm_add_instruction_set file)
  target_sources(fp8mm_cpu PRIVATE isa/${file})
  # Link-time optimisation could carry code from one set of flags into another.
  set_source_files_properties(isa/${file} PROPERTIES COMPILE_OPTIONS "${ARGN};-fno-lto")
endfunction()

if(CMAKE_SIZEOF_VOID_P EQUAL 8 AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  target_compile_definitions(fp8mm_cpu PRIVATE FP8MM_CPU_X86)
  target_sources(fp8mm_cpu PRIVATE x86_features.cpp)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi)
  # Without these two flags, GCC orders the quantiser so that it spills, and takes a third longer.
  set(schedule $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns> $<$<CXX_COMPILER_ID:GNU>:-fsched-pressure>)
  fp8mm_add_instruction_set(avx2.cpp ${avx2} ${schedule})
  fp8mm_add_instruction_set(avx2_shift.cpp ${avx2})
  fp8mm_add_instruction_set(avx512.cpp ${avx512})
  fp8mm_add_instruction_set(avx512_bf16.cpp ${avx512} -mavx512bf16)
  fp8mm_add_instruction_set(amx.cpp ${avx512} -mamx-tile -mamx-bf16)
elseif(CMAKE_SIZEOF_VOID_P EQUAL 8 AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  target_compile_definitions(fp8mm_cpu PRIVATE FP8MM_CPU_ARM)
  # GCC's scheduling before register allocation hoists loads until the sums spill.
  fp8mm_add_instruction_set(neon.cpp $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # The pool's threads outlive dlclose(), so their code must too.
  target_link_options(fp8mm_cpu INTERFACE LINKER:-z,nodelete)
endif()
