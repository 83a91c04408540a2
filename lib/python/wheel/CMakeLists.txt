# What a wheel holds besides the Python sources: the extension, the command, and the libraries that they load.
find_program(PATCHELF patchelf REQUIRED)

add_custom_target(tsrdb_python_wheel)
add_dependencies(tsrdb_python_wheel tsrdb_python tsrdb_cli)

install(PROGRAMS launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME tsrdb COMPONENT python)
install(CODE "set(extension [[$<TARGET_FILE:tsrdb_python>]])
              set(command [[$<TARGET_FILE:tsrdb_cli>]])
              set(patchelf [[${PATCHELF}]])
              include([[${CMAKE_CURRENT_SOURCE_DIR}/bundle.cmake]])"
        COMPONENT python)
