# Run by CPack on the staged files. Debian compresses man pages, and its zsh looks in a folder of its own.
set(share "${CPACK_TEMPORARY_DIRECTORY}/usr/share")
if(CPACK_GENERATOR STREQUAL "DEB" AND EXISTS "${share}/man/man1/pippin.1")
  execute_process(COMMAND gzip -9n "${share}/man/man1/pippin.1" COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME "${share}/zsh/site-functions" "${share}/zsh/vendor-completions")
endif()
