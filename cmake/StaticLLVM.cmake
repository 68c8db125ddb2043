# Defines `static_llvm`: the C APIs of LLVM and MLIR, linked statically so that they cannot clash
# with another LLVM in the process. MLIR's own CMake targets would pull in the shared libLLVM.
set(llvm_advice "Install llvmdev=21 and mlir=21 from conda-forge, or llvm-22-dev and libmlir-22-dev"
                "from Debian, and put their llvm-config on PATH or in LLVM_CONFIG.")

function(ask_llvm_config out program)
  execute_process(COMMAND ${program} --link-static ${ARGN} OUTPUT_VARIABLE answer ERROR_QUIET)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${out} ${answer} PARENT_SCOPE)
endfunction()

function(check_llvm_config out_is_valid program)
  ask_llvm_config(version ${program} --version)
  if(NOT version VERSION_GREATER_EQUAL 21)
    set(${out_is_valid} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(NOT LLVM_CONFIG AND NOT "$ENV{LLVM_CONFIG}" STREQUAL "")
  set(LLVM_CONFIG $ENV{LLVM_CONFIG} CACHE STRING "The llvm-config of the LLVM to link" FORCE)
endif()
find_program(LLVM_CONFIG NAMES llvm-config llvm-config-21 llvm-config-22
             VALIDATOR check_llvm_config)
set(has_llvm TRUE)
check_llvm_config(has_llvm ${LLVM_CONFIG})
if(NOT has_llvm)
  if(LLVM_CONFIG)
    report_missing("${LLVM_CONFIG} is not the llvm-config of LLVM 21 or later" ${llvm_advice})
  else()
    report_missing("LLVM 21 or later was not found" ${llvm_advice})
  endif()
  unset(LLVM_CONFIG CACHE)
  return()
endif()

ask_llvm_config(llvm_include_dir ${LLVM_CONFIG} --includedir)
ask_llvm_config(llvm_library_dir ${LLVM_CONFIG} --libdir)
ask_llvm_config(llvm_archives ${LLVM_CONFIG} --libfiles x86codegen passes)
file(GLOB mlir_archives ${llvm_library_dir}/libMLIR*.a) # The linker takes only what it needs.
if(NOT llvm_archives)
  report_missing("LLVM's static libraries were not found in ${llvm_library_dir}" ${llvm_advice})
endif()
if(NOT EXISTS ${llvm_library_dir}/libMLIRCAPIIR.a)
  report_missing("MLIR was not found in ${llvm_library_dir}" ${llvm_advice})
endif()

# The C++ library is static too: the one that a process has already loaded may be too old for LLVM.
# An LLVM that comes with its own, as conda's does, may also be too new for the system's compiler.
if(EXISTS ${llvm_library_dir}/libstdc++.so.6)
  file(GLOB gcc_dirs ${llvm_library_dir}/gcc/*/* ${llvm_library_dir}/../gcc/*/*)
  list(SORT gcc_dirs COMPARE NATURAL ORDER DESCENDING)
  find_file(STATIC_LIBSTDCXX libstdc++.a PATHS ${gcc_dirs} ${llvm_library_dir} NO_DEFAULT_PATH)
else()
  find_library(STATIC_LIBSTDCXX libstdc++.a HINTS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
endif()
if(NOT STATIC_LIBSTDCXX)
  report_missing("The libstdc++.a that LLVM needs was not found"
                 "Install cxx-compiler from conda-forge or g++ from Debian, whichever has LLVM.")
endif()

find_library(ZLIB_LIBRARY z HINTS ${llvm_library_dir})
find_library(ZSTD_LIBRARY zstd HINTS ${llvm_library_dir})
if(NOT ZLIB_LIBRARY OR NOT ZSTD_LIBRARY)
  report_missing("zlib or zstd, which LLVM needs, was not found"
                 "Install zlib and zstd from conda-forge or zlib1g-dev and libzstd-dev from Debian.")
endif()

add_library(static_llvm INTERFACE)
target_include_directories(static_llvm SYSTEM INTERFACE ${llvm_include_dir})
target_link_libraries(static_llvm INTERFACE "$<LINK_GROUP:RESCAN,${mlir_archives};${llvm_archives}>"
                      ${STATIC_LIBSTDCXX} ${ZLIB_LIBRARY} ${ZSTD_LIBRARY} m dl)
target_link_options(static_llvm INTERFACE -static-libgcc LINKER:--gc-sections)
# Recent assemblers mark a `push` from the GOT as relaxable, and GNU ld 2.40 then makes it a `call`.
target_link_options(static_llvm INTERFACE LINKER:--no-relax)
# The cache of compiled code tells builds apart by this hash, which covers LLVM too.
target_link_options(static_llvm INTERFACE LINKER:--build-id=sha1)
