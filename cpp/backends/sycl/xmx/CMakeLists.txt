# The GPUs that run the XMX kernels: Data Center Max, and each Xe2 and Xe3 GPU that the SYCL runtime can name.
# Alchemist and Arrow Lake have XMX units, but for 8 lanes and without block loads; the Max 1550VG (pvc_vg)
# has none.
set(architectures pvc bmg_g21 bmg_g31 lnl_m ptl_h ptl_u wcl)

# fp8mm_add_xmx_kernels(<target> <most registers> <architecture>...)
#
# An object library of the XMX kernels, that offers them on these architectures. They share a translation unit,
# because the headers take longer to compile than a kernel does.
function(fp8mm_add_xmx_kernels target most_registers)
  # A part is what one sub-group computes. Kernels that apply scales along k hold two sets of sums.
  set(tiles
    # kind      m   n   part_m part_n registers
    "dense       8   64  8      16     128"
    "dense       32  128 32     32     256"
    "dense       128 256 32     64     256"
    "block       8   64  8      16     128"
    "block       64  128 32     32     256"
    "weight_only 8   64  8      16     128"
    "weight_only 64  128 32     32     256"
  )
  set(kind_dense kDense)
  set(kind_block kBlock)
  set(kind_weight_only kFloats)

  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  foreach(tile IN LISTS tiles)
    string(REGEX MATCHALL "[^ ]+" tile ${tile})
    list(POP_FRONT tile kind m n part_m part_n registers)
    if(registers GREATER most_registers)
      set(registers ${most_registers})
    endif()
    set(type "Product<Kind::${kind_${kind}}, ${m}, ${n}, ${part_m}, ${part_n}, ${registers}>")
    list(APPEND instances "${type}::instance(\"xmx_${kind}_${m}x${n}x32\")")
  endforeach()
  list(JOIN instances ", " instances)
  list(JOIN ARGN "\", \"" architectures)
  configure_file(${here}/instances.cpp.in instances.cpp @ONLY)

  fp8mm_fetch_headers(sycl_tla
    REQUIREMENT sycl-tla==0.9.1
    SHA256 ccb407342c568e860a87c18401e527f956a082d51b3751dd73c7361eeb51a8f5
    SUBDIR cutlass_library/source/include
    OVERRIDE FP8MM_SYCL_TLA_INCLUDE)

  fp8mm_add_sycl_kernels(${target} SOURCES ${CMAKE_CURRENT_BINARY_DIR}/instances.cpp ONLY_FOR ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE ${sycl_tla})
  target_compile_definitions(${target} PRIVATE CUTLASS_ENABLE_SYCL SYCL_INTEL_TARGET)
endfunction()

target_sources(fp8mm_sycl_host PRIVATE cost.cpp support.cpp table.cpp)
fp8mm_add_xmx_kernels(fp8mm_xmx 256 ${architectures})

foreach(target IN LISTS sycl_targets)
  target_link_options(fp8mm_xmx INTERFACE "SHELL:-Xspirv-translator=${target} ${xmx_extensions}")
endforeach()
