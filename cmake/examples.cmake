# The examples that `convert` puts in a release go inside the library, as the table that tasks/convert/extras.h declares.
file(GLOB_RECURSE example_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} examples/python/*.py
     examples/swift/Sources/*.swift)
list(APPEND example_files examples/swift/Package.swift)
set(table "#include \"tasks/convert/extras.h\"\nconst pippin_example_file pippin_example_files[] = {\n")
foreach(file ${example_files})
  string(REPLACE examples/python/ scripts/ name ${file})
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND table "{\"${name}\", \"${bytes}\"},\n")
endforeach()
file(CONFIGURE OUTPUT assets/example_files.c CONTENT "${table}{0}};\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${example_files})
list(APPEND library_sources ${PROJECT_BINARY_DIR}/assets/example_files.c)
