tsrdb_tests(tsrdb_formats_static)
target_link_options(test_formats_changing_input PRIVATE LINKER:--wrap=malloc,--wrap=tsr_arena_alloc)
target_link_options(test_formats_checkpoints PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
target_link_options(test_formats_export PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
target_link_options(test_formats_model_directory PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)

tsrdb_fuzzers(tsrdb_formats_static)
