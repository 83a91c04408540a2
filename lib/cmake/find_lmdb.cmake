# Sets LMDB_FOUND, and then gives the target LMDB::LMDB and its plain linker flags, LMDB_LDFLAGS. Stops at an LMDB that
# writes another file format. LMDB itself ships no pkg-config file, so that is only a hint.
function(tsrdb_find_lmdb)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(LMDB_HINT QUIET lmdb)
    pkg_get_variable(xxhash_prefix libxxhash prefix) # What installed the one has often installed the other.
  endif()
  find_path(LMDB_INCLUDE_DIR lmdb.h HINTS ${LMDB_HINT_INCLUDE_DIRS} ${LMDB_HINT_INCLUDEDIR} ${xxhash_prefix}
            PATHS ENV CONDA_PREFIX PATH_SUFFIXES include DOC "The directory of lmdb.h, of LMDB 0.9")
  if(LMDB_INCLUDE_DIR) # The header's own library goes first.
    get_filename_component(prefix ${LMDB_INCLUDE_DIR} DIRECTORY)
    find_library(LMDB_LIBRARY lmdb HINTS ${prefix}/lib ${LMDB_INCLUDE_DIR} NO_DEFAULT_PATH DOC "liblmdb, of LMDB 0.9")
    find_library(LMDB_LIBRARY lmdb HINTS ${LMDB_HINT_LIBRARY_DIRS} ${LMDB_HINT_LIBDIR} DOC "liblmdb, of LMDB 0.9")
  endif()
  set(header ${LMDB_INCLUDE_DIR}/lmdb.h)
  set(library ${LMDB_LIBRARY})
  set(version "")
  if(library AND EXISTS ${header})
    file(STRINGS ${header} parts REGEX "^#[ \t]*define[ \t]+MDB_VERSION_(MAJOR|MINOR|PATCH)[ \t]+[0-9]")
    list(TRANSFORM parts REPLACE "^[^0-9]*([0-9]+).*" "\\1")
    list(JOIN parts . version)
  endif()

  # 0.9.70 and later are the development versions of 1.0.
  if(NOT version VERSION_GREATER_EQUAL 0.9 OR version VERSION_GREATER_EQUAL 0.9.70)
    unset(LMDB_INCLUDE_DIR CACHE) # So that the next run looks again.
    unset(LMDB_LIBRARY CACHE)
    if(version)
      message(FATAL_ERROR "${header} is LMDB ${version}, which has another file format. A store's indexes are files of "
                          "LMDB 0.9 (before 0.9.70), so tsrdb needs that. Install it beside this one, for instance with\n"
                          "  conda create -p DIR -c conda-forge 'lmdb=0.9'\n"
                          "and set CMAKE_PREFIX_PATH=DIR in the environment.\n")
    endif()
    set(LMDB_FOUND FALSE PARENT_SCOPE)
    return()
  endif()

  if(NOT TARGET LMDB::LMDB)
    message(STATUS "Found LMDB ${version}: ${library}")
    add_library(LMDB::LMDB INTERFACE IMPORTED)
    target_include_directories(LMDB::LMDB INTERFACE ${LMDB_INCLUDE_DIR})
    target_link_libraries(LMDB::LMDB INTERFACE ${library})
  endif()
  get_filename_component(directory ${library} DIRECTORY)
  set(flags -llmdb)
  if(NOT directory MATCHES "^(/usr)?/lib")
    list(PREPEND flags -L${directory} -Wl,-rpath,${directory})
    if(directory IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES) # As conda's compilers have it. CMake then sets no rpath.
      add_link_options(-Wl,-rpath,${directory} -Wl,-rpath-link,${directory})
    endif()
  endif()
  set(LMDB_LDFLAGS ${flags} PARENT_SCOPE)
  set(LMDB_FOUND TRUE PARENT_SCOPE)
endfunction()
