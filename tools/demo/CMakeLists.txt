add_executable(tsrdb_demo main.c model.c share.c damage.c)
set_target_properties(tsrdb_demo PROPERTIES OUTPUT_NAME tsrdb-demo)
target_link_libraries(tsrdb_demo PRIVATE tsrdb_formats)
