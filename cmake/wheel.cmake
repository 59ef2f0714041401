# What scikit-build-core puts into the Python package. A wheel holds no links, so the library goes by its soname.
install(FILES $<TARGET_FILE:pippin_shared> DESTINATION pippin/lib RENAME $<TARGET_SONAME_FILE_NAME:pippin_shared>)
install(TARGETS pippin_command RUNTIME DESTINATION pippin/bin)
