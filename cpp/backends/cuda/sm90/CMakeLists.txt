# The table of Hopper kernels, and a translation unit for each.
set(tiles
  # m   n   k   groups  accumulation  format of a
  "16   64  256 1 accurate e4m3"
  "16   64  512 1 accurate e4m3"
  "16   128 128 2 accurate e4m3"
  "32   64  256 1 accurate e4m3"
  "32   128 128 2 accurate e4m3"
  "64   64  256 1 accurate e4m3"
  "64   128 128 2 accurate e4m3"
  "96   128 128 2 accurate e4m3"
  "128  64  256 1 accurate e4m3"
  "128  128 128 2 accurate e4m3"
  "160  128 128 2 accurate e4m3"
  "192  128 128 2 accurate e4m3"
  "64   192 128 3 accurate e4m3"
  "96   192 128 3 accurate e4m3"
  "128  192 128 3 accurate e4m3"
  "128  256 128 2 accurate e4m3"
  "96   64  128 1 fast     e4m3"
  "128  64  128 1 fast     e4m3"
  "192  64  128 1 fast     e4m3"
  "128  128 128 2 fast     e4m3"
  "160  128 128 2 fast     e4m3"
  "192  128 128 2 fast     e4m3"
  "224  128 128 2 fast     e4m3"
  "256  128 128 2 fast     e4m3"
  "128  192 128 3 fast     e4m3"
  "128  256 128 2 fast     e4m3"
  "32   64  256 1 accurate e5m2"
  "128  128 128 2 accurate e5m2"
)

foreach(tile IN LISTS tiles)
  string(REGEX MATCHALL "[^ ]+" tile ${tile})
  list(POP_FRONT tile m n k groups accumulation format)
  set(name sm90_dense_${m}x${n}x${k}_${accumulation}_${format})
  string(COMPARE EQUAL ${accumulation} fast fast)
  string(TOUPPER ${format} a_format)
  configure_file(instance.cu.in ${name}.cu @ONLY)
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
  list(APPEND calls "${name}()")
endforeach()
list(JOIN calls ", " calls)
configure_file(instances.cpp.in instances.cpp @ONLY)

fp8mm_fetch_headers(cutlass
  REQUIREMENT nvidia-cutlass==4.2.0.0
  SHA256 f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6
  SUBDIR cutlass_library/source/include
  OVERRIDE FP8MM_CUTLASS_INCLUDE)

add_library(fp8mm_sm90 OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/instances.cpp cost.cpp dense.cpp params.cpp plan.cpp)
set_target_properties(fp8mm_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
target_include_directories(fp8mm_sm90 SYSTEM PRIVATE ${cutlass})
target_link_libraries(fp8mm_sm90 PRIVATE fp8mm_cuda_options)
