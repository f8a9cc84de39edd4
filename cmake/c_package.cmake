# Installs what a C program needs: the library under its SONAME, the header, the licences, and the files for
# find_package and pkg-config. None holds an absolute path, so the prefix may move.
include(CMakePackageConfigHelpers)

# The ABI only ever grows, so this doesn't follow the version.
set(abi_version 0)
set(soname libfp8mm.so.${abi_version})

# A wheel can't hold a symbolic link, and a second copy of the library would have threads and state of its own.
# So the file that has the SONAME as its name is an empty library that only depends on libfp8mm.so.
function(_fp8mm_add_forwarder)
  set(source ${PROJECT_BINARY_DIR}/empty.c)
  file(CONFIGURE OUTPUT ${source} CONTENT "typedef int empty;\n")
  # The linker records a dependency by its SONAME. So the forwarder links this empty stand-in, whose SONAME is
  # libfp8mm.so, instead of the real library.
  add_library(fp8mm_plain_name SHARED ${source})
  set_target_properties(fp8mm_plain_name PROPERTIES
    OUTPUT_NAME fp8mm LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/plain_name)
  add_library(fp8mm_forwarder MODULE ${source})
  target_link_libraries(fp8mm_forwarder PRIVATE fp8mm_plain_name)
  target_link_options(fp8mm_forwarder PRIVATE LINKER:--no-as-needed)
  set_target_properties(fp8mm_forwarder PROPERTIES
    OUTPUT_NAME fp8mm SUFFIX .so.${abi_version} BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS fp8mm_forwarder LIBRARY DESTINATION lib)
endfunction()

if(FP8MM_PYTHON)
  set_target_properties(fp8mm PROPERTIES NO_SONAME ON)
  target_link_options(fp8mm PRIVATE LINKER:-soname,${soname})
  _fp8mm_add_forwarder()
  # The loader never looks inside a Python package by itself.
  set(FP8MM_PC_RPATH " -Wl,-rpath,\${libdir}")
else()
  set_target_properties(fp8mm PROPERTIES VERSION ${FP8MM_VERSION} SOVERSION ${abi_version})
endif()

set(libdir ${CMAKE_INSTALL_LIBDIR})
install(TARGETS fp8mm EXPORT fp8mm LIBRARY DESTINATION ${libdir} INCLUDES DESTINATION include)
install(FILES cpp/include/fp8mm.h DESTINATION include)
# A wheel has its licences in its metadata, and no static library.
if(NOT FP8MM_PYTHON)
  install(TARGETS fp8mm_static EXPORT fp8mm ARCHIVE DESTINATION ${libdir} INCLUDES DESTINATION include)
  install(FILES LICENSE DESTINATION share/licenses/fp8mm)
  install(DIRECTORY notices DESTINATION share/licenses/fp8mm)
endif()

install(EXPORT fp8mm NAMESPACE fp8mm:: FILE fp8mmConfig.cmake DESTINATION ${libdir}/cmake/fp8mm)
write_basic_package_version_file(fp8mmConfigVersion.cmake VERSION ${FP8MM_VERSION} COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/fp8mmConfigVersion.cmake DESTINATION ${libdir}/cmake/fp8mm)

cmake_path(ABSOLUTE_PATH libdir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE whole_libdir)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${whole_libdir} OUTPUT_VARIABLE FP8MM_PC_PREFIX)
configure_file(cmake/fp8mm.pc.in fp8mm.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fp8mm.pc DESTINATION ${libdir}/pkgconfig)
