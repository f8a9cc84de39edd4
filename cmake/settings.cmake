# How all of fp8mm's code is compiled. The top project includes it, and so does a plug-in that is a project of its own.

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH FP8MM_ROOT)
file(STRINGS ${FP8MM_ROOT}/pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" FP8MM_VERSION "${version_line}")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
foreach(language C CXX CUDA)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
foreach(language CXX CUDA)
  set(CMAKE_${language}_STANDARD 20)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_EXTENSIONS OFF)
endforeach()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The core looks for plug-ins beside itself, in the build tree as in an installed one.
if(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
set(CMAKE_INSTALL_RPATH $ORIGIN)
# This doesn't come from GNUInstallDirs, whose default differs between systems.
if(NOT CMAKE_INSTALL_LIBDIR)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()

find_package(Threads REQUIRED)
find_package(Python COMPONENTS Interpreter)
include(${FP8MM_ROOT}/cmake/fetch_headers.cmake)
include(${FP8MM_ROOT}/cmake/plugins.cmake)

add_library(fp8mm_options INTERFACE)
target_include_directories(fp8mm_options INTERFACE ${FP8MM_ROOT}/cpp ${FP8MM_ROOT}/cpp/include)
target_compile_definitions(fp8mm_options INTERFACE FP8MM_VERSION="${FP8MM_VERSION}")
target_compile_options(fp8mm_options INTERFACE
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
option(FP8MM_WERROR "Treat compiler warnings as errors" OFF)
if(FP8MM_WERROR)
  target_compile_options(fp8mm_options INTERFACE
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()
