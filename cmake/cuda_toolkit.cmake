# What each release of the CUDA toolkit can build.

# fp8mm_fit_to_toolkit(<out_var> <mode> <nvcc's version> [<capability>...])
#
# Sets <out_var> to the capabilities to compile for, or to nothing if the toolkit can't build the plug-in at all. Without
# any given, it takes all that the toolkit knows. For one that it doesn't know, ON fails, and AUTO builds Hopper's code,
# whose PTX that GPU's driver compiles.
function(fp8mm_fit_to_toolkit out_var mode version)
  set(level WARNING)
  if(mode STREQUAL "ON")
    set(level FATAL_ERROR)
  endif()
  set(${out_var} "" PARENT_SCOPE)
  # 12.5 is the first release with cudaGetDriverEntryPointByVersion.
  if(version VERSION_LESS 12.5)
    message(${level} "No CUDA plug-in: it needs CUDA 12.5 or later, and nvcc is ${version}. Install a later toolkit.")
    return()
  endif()

  set(wanted ${ARGN})
  if(NOT wanted)
    set(wanted 80 89 90 100 120)
    set(level STATUS)
  endif()
  set(capabilities "")
  foreach(capability IN LISTS wanted)
    set(needed 12.5)
    if(capability MATCHES "^(100|101|120)$")
      set(needed 12.8)
    elseif(capability MATCHES "^(103|121)$")
      set(needed 12.9)
    elseif(capability GREATER 100)
      set(needed 13.0)
    endif()
    if(version VERSION_LESS needed)
      message(${level} "No code for sm${capability}: it needs CUDA ${needed} or later, and nvcc is ${version}. Install a "
                       "later toolkit, or build for 90, whose PTX that GPU can run.")
      set(capability 90)
    endif()
    list(APPEND capabilities ${capability})
  endforeach()
  list(REMOVE_DUPLICATES capabilities)
  list(SORT capabilities COMPARE NATURAL)
  set(${out_var} ${capabilities} PARENT_SCOPE)
endfunction()
