# tsrdb_load_on_demand(TARGET NAME LIBRARY) tells TARGET's sources what to dlopen in place of linking the file LIBRARY,
# as TSR_<NAME>_SONAME and TSR_<NAME>_DIRECTORY.
function(tsrdb_load_on_demand target name library)
  get_filename_component(library ${library} REALPATH)
  get_filename_component(directory ${library} DIRECTORY)
  string(REGEX MATCH "lib[^/]*\\.so(\\.[0-9]+)?" soname ${library})
  if(SKBUILD)
    # auditwheel bundles only what is linked, and renames it. So a wheel opens an empty library that links LIBRARY.
    string(TOLOWER tsrdb-${name} stub)
    file(CONFIGURE OUTPUT empty.c CONTENT "")
    add_library(${stub} MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
    target_link_libraries(${stub} PRIVATE -Wl,--no-as-needed ${library})
    install(TARGETS ${stub} DESTINATION tsrdb/_libs COMPONENT python)
    set_property(GLOBAL APPEND PROPERTY TSRDB_STUBS ${stub})
    set(soname lib${stub}.so)
  endif()
  target_compile_definitions(${target} PRIVATE TSR_${name}_SONAME="${soname}" TSR_${name}_DIRECTORY="${directory}")
endfunction()
