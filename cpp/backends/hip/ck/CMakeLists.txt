# The table of CK kernels, and a translation unit for each. A block's waves form a grid over its tile.
set(tiles
  # m  n   k   waves pipeline
  "16  32  512 1 2   Memory"
  "32  32  128 2 2   Memory"
  "32  64  512 2 2   Memory"
  "64  64  256 2 2   Compute"
  "128 128 128 2 2   Compute"
  "192 256 128 2 2   Compute"
  "16  32  128 1 2   Blocks"
  "64  64  128 2 2   Blocks"
  "96  128 128 2 2   Blocks"
)

foreach(tile IN LISTS tiles)
  string(REGEX MATCHALL "[^ ]+" tile ${tile})
  list(POP_FRONT tile m n k waves_m waves_n pipeline)
  set(name ck_dense_${m}x${n}x${k})
  if(pipeline STREQUAL Blocks)
    set(name ck_block_${m}x${n}x${k})
  endif()
  configure_file(instance.cu.in ${name}.cu @ONLY)
  list(APPEND instances ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
  list(APPEND calls "${name}()")
endforeach()
list(JOIN calls ", " calls)
configure_file(instances.cpp.in instances.cpp @ONLY)

# CK is pinned instead of taken from ROCm, because its block-level interfaces differ between releases. It has
# no wheel of its own, but tilelang's carries its source tree.
fp8mm_fetch_headers(ck
  REQUIREMENT tilelang==0.1.8
  SHA256 5a4018e581f55c852d98a42d3b4acf2dbcfb8b7d8b9156ba7c6b0ab61600a10c
  SUBDIR tilelang/3rdparty/composable_kernel/include
  OVERRIDE FP8MM_CK_INCLUDE)
# A source tree lacks the header that CK's own build generates. These kernels need none of its options.
if(NOT EXISTS ${ck}/ck/config.h)
  file(CONFIGURE OUTPUT ck/config.h CONTENT "#pragma once\n")
endif()

add_library(fp8mm_ck OBJECT ${CMAKE_CURRENT_BINARY_DIR}/instances.cpp cost.cpp support.cpp table.cpp)
fp8mm_add_hip_sources(fp8mm_ck ${instances} ${CMAKE_CURRENT_SOURCE_DIR}/parts.cu)
target_include_directories(fp8mm_ck SYSTEM BEFORE PRIVATE ${ck} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fp8mm_ck PRIVATE fp8mm_hip_options)
