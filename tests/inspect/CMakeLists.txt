foreach(topic print stats)
  tsrdb_test(inspect_${topic} SOURCES test_${topic}.c)
endforeach()
