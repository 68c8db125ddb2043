cmake_minimum_required(VERSION 3.25)
project(ampc VERSION 0.1.0 LANGUAGES C)

option(AMPC_BUILD_COMPILER "Build libampc and the command, which need LLVM and MLIR" ON)
option(AMPC_BUILD_TESTS "Build the C tests, which need the compiler and cmocka" OFF)
option(AMPC_CUDA "Build the CUDA back end and device, if their headers are found" ON)
option(AMPC_BUNDLE "Install dlpack.h and the shared libraries that ampc links along with it" ON)
option(AMPC_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(AMPC_FUZZ "Build ampc-fuzz, which needs Clang, the sanitizers and the tests" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_DEFAULT_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -ffp-contract=off)
if(AMPC_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(AMPC_FUZZ) # GCC defines the macro itself.
  add_compile_options(-fsanitize=fuzzer-no-link -D__SANITIZE_ADDRESS__)
endif()

include(cmake/Dependencies.cmake)
if(AMPC_CUDA)
  include(cmake/Cuda.cmake)
endif()

# The C files under a folder. Those in any folder named cuda need its headers.
function(find_sources out folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.c)
  if(NOT AMPC_CUDA)
    list(FILTER sources EXCLUDE REGEX "/cuda/")
  endif()
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# Lets the target's sources include `name` for the bytes of a file, as an initializer.
function(embed_text target file name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/${name} CONTENT "${bytes}\n")
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded)
endfunction()

# Raised when a program built against the public headers would no longer run.
set(abi_version 0)

# The runtime sees nothing of lib/, LLVM or MLIR.
find_sources(runtime_sources runtime)
add_library(runtime_objects OBJECT ${runtime_sources})
target_include_directories(runtime_objects PUBLIC include ${PROJECT_SOURCE_DIR})
target_include_directories(runtime_objects SYSTEM PUBLIC ${DLPACK_INCLUDE_DIR})
target_link_libraries(runtime_objects PUBLIC OpenMP::OpenMP_C m pthread dl)
if(AMPC_CUDA)
  target_compile_definitions(runtime_objects PUBLIC AMPC_HAS_CUDA)
  target_include_directories(runtime_objects SYSTEM PUBLIC ${CUDA_INCLUDE_DIRS})
  include(cmake/Embed.cmake)
endif()

include(cmake/RuntimeLibraries.cmake)

if(AMPC_BUILD_COMPILER)
  find_sources(compiler_sources lib)
  add_library(compiler_objects OBJECT ${compiler_sources})
  target_include_directories(compiler_objects PUBLIC lib)
  target_include_directories(compiler_objects SYSTEM PUBLIC ${JANSSON_INCLUDE_DIR})
  target_link_libraries(compiler_objects PUBLIC runtime_objects static_llvm ${JANSSON_LIBRARY})
  foreach(file page.html page.css page.js layout.js)
    embed_text(compiler_objects lib/analysis/explain/page/${file} explain_${file}.inc)
  endforeach()
  if(AMPC_CUDA)
    embed_text(compiler_objects lib/codegen/cuda/prelude.cu cuda_prelude.inc)
  endif()

  add_library(ampc SHARED)
  target_link_libraries(ampc PRIVATE compiler_objects runtime_objects)
  target_link_options(ampc PRIVATE LINKER:--exclude-libs,ALL,-z,defs)
  if(NOT SKBUILD) # A wheel cannot hold a link, so it would hold the library twice.
    set_target_properties(ampc PROPERTIES SOVERSION ${abi_version})
  endif()

  file(GLOB tool_sources CONFIGURE_DEPENDS tools/ampc/*.c)
  # The command replaces files and spells names as the library does.
  add_executable(ampc_tool ${tool_sources} lib/artifact/file.c lib/report/printable.c)
  set_target_properties(ampc_tool PROPERTIES OUTPUT_NAME ampc)
  target_compile_definitions(ampc_tool PRIVATE AMPC_VERSION="${PROJECT_VERSION}")
  target_include_directories(ampc_tool PRIVATE include lib ${PROJECT_SOURCE_DIR})
  target_include_directories(ampc_tool SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR} ${JANSSON_INCLUDE_DIR})
  target_link_libraries(ampc_tool PRIVATE ampc ${JANSSON_LIBRARY} m pthread dl)
endif()

if(AMPC_BUILD_COMPILER AND AMPC_BUILD_TESTS)
  # One program for all the C tests, because each link of LLVM takes seconds.
  file(GLOB unit_sources CONFIGURE_DEPENDS test/unit/*.c)
  find_library(CMOCKA cmocka REQUIRED)
  add_executable(ampc-unit-tests ${unit_sources})
  target_compile_definitions(ampc-unit-tests PRIVATE AMPC_TEST_DIR="${PROJECT_SOURCE_DIR}/test/unit")
  # test/unit/failures.c makes all but the first fail, for the code that is linked before the mark.
  set(wrapped host_cpu_level malloc calloc realloc posix_memalign strdup open_memstream opendir
              write fdatasync linkat rename mmap munmap pthread_create)
  list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
  target_link_options(ampc-unit-tests PRIVATE ${wrapped})
  add_library(end_of_own_code OBJECT test/unit/link/end_of_own_code.c)
  add_dependencies(ampc-unit-tests end_of_own_code)
  target_link_libraries(ampc-unit-tests PRIVATE $<TARGET_OBJECTS:end_of_own_code> compiler_objects
                        runtime_objects ${CMOCKA})
  include(test/sim/Simulator.cmake)
  include(test/fuzz/Fuzz.cmake)
endif()

include(cmake/Install.cmake)
