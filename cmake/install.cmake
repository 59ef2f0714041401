include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS pippin_command)
set_target_properties(pippin_shared PROPERTIES EXPORT_NAME pippin)
set_target_properties(pippin PROPERTIES EXPORT_NAME static)
install(TARGETS pippin pippin_shared EXPORT pippin-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
# Not in the include folder itself, whose one module map every library would want.
install(FILES packaging/module.modulemap DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pippin)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs/ TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/pippin)
write_basic_package_version_file(pippin-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT pippin-targets NAMESPACE pippin:: DESTINATION ${package_folder})
install(FILES packaging/pippin-config.cmake ${PROJECT_BINARY_DIR}/pippin-config-version.cmake
        DESTINATION ${package_folder})

# Relative paths, so that --prefix may be given at install time. Dependencies are flags and not Requires.private, which
# would make users of the shared library install their development packages.
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
file(RELATIVE_PATH prefix_to_libraries ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_headers ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN ENGINE_DEPS_LDFLAGS " " private_libraries)
configure_file(packaging/pippin.pc.in pippin.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pippin.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

add_custom_target(pippin_installable ALL)
add_dependencies(pippin_installable pippin_command pippin_shared)

# The command describes itself, so it must be able to run here.
if(NOT CMAKE_CROSSCOMPILING AND NOT PIPPIN_SANITIZE)
  set(manual ${PROJECT_BINARY_DIR}/manual)
  file(GLOB writers packaging/*.awk)
  add_custom_command(
    OUTPUT ${manual}/pippin.1 ${manual}/pippin.bash ${manual}/_pippin ${manual}/pippin.fish
    COMMAND sh ${PROJECT_SOURCE_DIR}/packaging/manual.sh $<TARGET_FILE:pippin_command> ${manual}
    DEPENDS pippin_command packaging/manual.sh ${writers}
    COMMENT "Writing the man page and the shell completions"
    VERBATIM)
  add_custom_target(pippin_manual DEPENDS ${manual}/pippin.1)
  add_dependencies(pippin_installable pippin_manual)
  install(FILES ${manual}/pippin.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${manual}/pippin.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME pippin)
  install(FILES ${manual}/pippin.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
  install(FILES ${manual}/_pippin DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The pippin maintainers" CACHE STRING "The Debian package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION "The pippin command, the shared and static libraries, and their headers.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/dist)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/packaging/debian-layout.cmake)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
include(CPack)
