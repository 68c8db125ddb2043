# Sets CUDA_INCLUDE_DIRS, and NVRTC_LIBRARY for Embed.cmake. ampc links nothing of CUDA: the driver
# and the libraries are loaded at run time, so one build serves machines with and without them.
set(cuda_hints ${llvm_include_dir}/.. $ENV{CUDA_HOME} /usr/local/cuda)
set(CUDA_INCLUDE_DIRS)
set(cuda_lacks)
foreach(header cuda.h nvrtc.h cublasLt.h crt/host_defines.h cudnn_graph.h)
  string(MAKE_C_IDENTIFIER "CUDA_DIR_OF_${header}" variable)
  find_path(${variable} ${header} HINTS ${CMAKE_PREFIX_PATH} ${cuda_hints}
            PATH_SUFFIXES targets/x86_64-linux/include include)
  mark_as_advanced(${variable})
  if(${variable})
    list(APPEND CUDA_INCLUDE_DIRS ${${variable}})
  else()
    list(APPEND cuda_lacks ${header})
  endif()
endforeach()
list(REMOVE_DUPLICATES CUDA_INCLUDE_DIRS)

find_library(NVRTC_LIBRARY nvrtc HINTS ${CUDA_DIR_OF_nvrtc_h}/.. PATH_SUFFIXES lib lib64)
mark_as_advanced(NVRTC_LIBRARY)
if(NOT NVRTC_LIBRARY)
  list(APPEND cuda_lacks libnvrtc.so)
endif()

if(cuda_lacks)
  list(JOIN cuda_lacks ", " cuda_lacks)
  message(WARNING "ampc is built for the CPU alone, as these CUDA files were not found: "
                  "${cuda_lacks}. Install cuda-cudart-dev, cuda-crt-dev_linux-64, cuda-nvrtc-dev, "
                  "libcublas-dev and libcudnn-dev from conda-forge, or set CUDA_HOME. "
                  "-DAMPC_CUDA=OFF silences this.")
  set(AMPC_CUDA OFF)
endif()
