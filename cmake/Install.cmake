# What `cmake --install` and the wheel hold. Every path in it is relative, so it can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(SKBUILD) # The prefix is site-packages, and the library lies beside the Python files.
  set(CMAKE_INSTALL_LIBDIR ampc)
  set(CMAKE_INSTALL_BINDIR ampc/bin)
  set(CMAKE_INSTALL_INCLUDEDIR ampc/include)
  set(package_dir ampc/cmake)
  install(FILES python/_ampc_command.py DESTINATION .)
else()
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ampc)
  install(FILES LICENSE NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR})
endif()
# Off every search path, so that no other program picks up these copies.
set(bundle_dir ${CMAKE_INSTALL_LIBDIR}/ampc-bundled)

# The way from one directory of the installation to another.
function(path_between out from to)
  cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from})
  set(${out} ${to} PARENT_SCOPE)
endfunction()

# Runs `code` when installing, with `file` set to where `path` is installed.
function(after_install path code)
  install(CODE "set(file [[${path}]])
    cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    set(file \"\$ENV{DESTDIR}\${file}\")
    ${code}")
endfunction()

# Installs an executable or shared library that looks for libraries in the given directories only.
function(install_binary target name directory)
  set(rpath)
  foreach(searched IN LISTS ARGN)
    path_between(relative ${directory} ${searched})
    list(APPEND rpath "$ORIGIN/${relative}")
  endforeach()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} INSTALL_RPATH "${rpath}")
  install(TARGETS ${target} EXPORT ampc DESTINATION ${directory}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  if(AMPC_BUNDLE) # conda's GCC adds its environment to each RPATH, and CMake would keep that.
    list(JOIN rpath ":" rpath)
    after_install(${directory}/$<TARGET_FILE_NAME:${target}>
                  "file(RPATH_SET FILE \"\${file}\" NEW_RPATH [[${rpath}]])")
  endif()
endfunction()

# Installs a copy of a shared library under its soname. It must keep that name: a process that has
# loaded PyTorch's libgomp.so.1 then uses it for ampc too, and the two share their threads.
function(bundle library)
  file(REAL_PATH ${library} library)
  cmake_path(GET library FILENAME name)
  if(NOT AMPC_BUNDLE OR NOT name MATCHES "^(.+\\.so(\\.[0-9]+)?)")
    return()
  endif()
  install(PROGRAMS ${library} DESTINATION ${bundle_dir} RENAME ${CMAKE_MATCH_1})
  after_install(${bundle_dir}/${CMAKE_MATCH_1} "file(RPATH_REMOVE FILE \"\${file}\")
    if(CMAKE_INSTALL_DO_STRIP)
      execute_process(COMMAND [[${CMAKE_STRIP}]] \"\${file}\")
    endif()")
endfunction()

function(install_pkg_config name library description)
  set(directory ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  path_between(library_dir ${directory} ${CMAKE_INSTALL_LIBDIR})
  path_between(include_dir ${directory} ${CMAKE_INSTALL_INCLUDEDIR})
  list(TRANSFORM ARGN PREPEND -l)
  list(JOIN ARGN " " private_libraries)
  configure_file(cmake/ampc.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${directory})
endfunction()

set(bundle_search)
if(AMPC_BUNDLE)
  set(bundle_search ${bundle_dir})
  install(FILES ${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/dlpack)
endif()

install(FILES include/ampc/runtime.h include/ampc/scaler.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ampc)
install_binary(ampc_runtime runtime ${CMAKE_INSTALL_LIBDIR} ${bundle_search})
set_target_properties(ampc_runtime_static PROPERTIES EXPORT_NAME runtime_static)
install(TARGETS ampc_runtime_static EXPORT ampc DESTINATION ${CMAKE_INSTALL_LIBDIR}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install_pkg_config(ampc-runtime ampc_runtime "Runs models compiled by ampc"
                   ${static_runtime_libraries})
foreach(library IN LISTS OpenMP_C_LIBRARIES)
  if(library MATCHES "omp[^/]*$") # The others are parts of the C library.
    bundle(${library})
  endif()
endforeach()

if(AMPC_BUILD_COMPILER)
  install(FILES include/ampc/compiler.h include/ampc/analysis.h include/ampc/pass.h
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ampc)
  install_binary(ampc compiler ${CMAKE_INSTALL_LIBDIR} ${bundle_search})
  install_binary(ampc_tool ampc ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR} ${bundle_search})
  install_pkg_config(ampc ampc "A compiler for automatic mixed precision, with its runtime")
  foreach(library ${ZLIB_LIBRARY} ${ZSTD_LIBRARY} ${JANSSON_LIBRARY})
    bundle(${library})
  endforeach()
endif()

install(EXPORT ampc NAMESPACE ampc:: FILE ampc-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ampcConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/ampcConfig.cmake ${PROJECT_BINARY_DIR}/ampcConfigVersion.cmake
        DESTINATION ${package_dir})
