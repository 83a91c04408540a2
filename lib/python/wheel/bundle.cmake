# Installs `extension` and `command` into the package, with every library that they load but the C library.
#
# Distributions' static libraries cannot go into a shared object, so the shared ones are copied. Each gets a name of its
# own: under its usual one it would take the place of another version that Python or another package needs.
cmake_policy(VERSION 3.18)
set(package "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/tsrdb")

file(GET_RUNTIME_DEPENDENCIES MODULES ${extension} EXECUTABLES ${command} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld(-linux|64)" "^lib(c|m|mvec|dl|rt|pthread|resolv|gcc_s)\\.so" "^libc\\.musl")

set(renames "")
set(own_names "")
foreach(library ${libraries})
  get_filename_component(name ${library} NAME)
  file(SHA256 ${library} digest)
  string(SUBSTRING ${digest} 0 8 digest)
  string(REPLACE ".so" "-${digest}.so" own_name ${name})
  list(APPEND own_names ${own_name})
  list(APPEND renames --replace-needed ${name} ${own_name})
endforeach()

function(patch)
  execute_process(COMMAND ${patchelf} ${ARGN} RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "patchelf failed: ${ARGN}")
  endif()
endfunction()

function(install_patched from to search_path)
  get_filename_component(directory ${to} DIRECTORY)
  file(MAKE_DIRECTORY ${directory})
  configure_file(${from} ${to} COPYONLY)
  if(renames)
    patch(${renames} ${to})
  endif()
  patch(--set-rpath ${search_path} ${to})
endfunction()

foreach(library own_name IN ZIP_LISTS libraries own_names)
  install_patched(${library} ${package}/_libs/${own_name} "$ORIGIN")
  patch(--set-soname ${own_name} ${package}/_libs/${own_name})
endforeach()
get_filename_component(extension_name ${extension} NAME)
install_patched(${extension} ${package}/${extension_name} "$ORIGIN/_libs")
install_patched(${command} ${package}/_bin/tsrdb "$ORIGIN/../_libs")
