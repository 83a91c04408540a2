# What a wheel holds besides the Python sources: the extension and the command. tsrdb_backend.py adds their libraries.
add_custom_target(tsrdb_python_wheel)
get_property(stubs GLOBAL PROPERTY TSRDB_STUBS)
add_dependencies(tsrdb_python_wheel tsrdb_python tsrdb_cli ${stubs})

set_target_properties(tsrdb_python PROPERTIES INSTALL_RPATH "$ORIGIN/_libs")
# Unlike RPATH, a RUNPATH hides a conda Python's libraries, and an unrepaired wheel would mix two versions of OpenSSL.
target_link_options(tsrdb_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(tsrdb_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../_libs")
install(TARGETS tsrdb_python DESTINATION tsrdb COMPONENT python)
install(TARGETS tsrdb_cli DESTINATION tsrdb/_bin COMPONENT python)
install(PROGRAMS launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME tsrdb COMPONENT python)
