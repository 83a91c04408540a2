# Static, so that the memory baseline can use the library's own threads, and the codec can be timed alone.
add_executable(tsrdb_bench main.c store.c delta.c baseline.c)
set_target_properties(tsrdb_bench PROPERTIES OUTPUT_NAME tsrdb-bench)
target_include_directories(tsrdb_bench PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(tsrdb_bench PRIVATE tsrdb_remote_static tsrdb_static LMDB::LMDB)
