# Runs before the rest of a wheel's build, to name everything that is missing at once and say how to get it.
set(missing "")
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  foreach(module lmdb libxxhash jansson libzip libcbor libzstd libcrypto)
    pkg_check_modules(NEEDS_${module} QUIET ${module})
    if(NOT NEEDS_${module}_FOUND)
      list(APPEND missing ${module})
    endif()
  endforeach()
else()
  list(APPEND missing pkg-config)
endif()
find_package(Python QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  list(APPEND missing Python.h)
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Building tsrdb needs ${missing}. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install gcc pkg-config python3-dev liblmdb-dev libxxhash-dev libjansson-dev "
                      "libzip-dev libcbor-dev libzstd-dev libssl-dev libdeflate-dev libhdf5-dev\n")
endif()
