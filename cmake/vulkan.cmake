# The Vulkan back end needs a shader compiler and Vulkan's headers to build, and links to nothing. Newer ones than
# Debian 12's add the cooperative matrices; PIPPIN_VULKAN_PREFIX says where those are.
set(PIPPIN_VULKAN_PREFIX "" CACHE PATH "A folder with bin/glslangValidator and include/vulkan")
option(PIPPIN_VULKAN "Build the Vulkan back end, if its tools are there" ON)
unset(glslang CACHE) # The prefix may have changed.
unset(vulkan_headers CACHE)
find_program(glslang NAMES glslangValidator glslang HINTS ${PIPPIN_VULKAN_PREFIX}/bin)
find_path(vulkan_headers vulkan/vulkan_core.h HINTS ${PIPPIN_VULKAN_PREFIX}/include)
set(vulkan_folder ${PROJECT_SOURCE_DIR}/src/backends/vulkan)
set(vulkan_sources ${library_sources})
list(FILTER vulkan_sources INCLUDE REGEX "/src/backends/vulkan/")
if(vulkan_headers)
  file(STRINGS ${vulkan_headers}/vulkan/vulkan_core.h known REGEX "#define VK_(VERSION_1_3|KHR_cooperative_matrix) 1")
endif()

if(NOT PIPPIN_VULKAN OR NOT glslang OR NOT known MATCHES "VERSION_1_3")
  if(PIPPIN_VULKAN)
    message(WARNING "The Vulkan back end is left out: it needs glslang and the headers of Vulkan 1.3.")
  endif()
  list(REMOVE_ITEM library_sources ${vulkan_sources})
  return()
endif()

set(generated ${PROJECT_BINARY_DIR}/vulkan)
file(MAKE_DIRECTORY ${generated}/shaders)
# A link, since the prefix may hold other libraries' headers too.
foreach(folder vulkan vk_video)
  file(CREATE_LINK ${vulkan_headers}/${folder} ${generated}/${folder} SYMBOLIC)
endforeach()
set(compile ${glslang} --quiet --target-env vulkan1.2)
file(GLOB shader_parts CONFIGURE_DEPENDS ${vulkan_folder}/shaders/*.glsl ${vulkan_folder}/arguments.h)

function(shader name source)
  set(header ${generated}/shaders/${name}.spv.h)
  add_custom_command(OUTPUT ${header} DEPENDS ${vulkan_folder}/shaders/${source} ${shader_parts} VERBATIM
                     COMMAND ${compile} ${ARGN} --vn pippin_vk_${name}_spv -o ${header} ${vulkan_folder}/shaders/${source})
  set(library_sources ${library_sources} ${header} PARENT_SCOPE)
endfunction()

foreach(name map groups attention product)
  shader(${name} ${name}.comp)
endforeach()
execute_process(COMMAND ${compile} -DCOOPERATIVE -o ${generated}/trial.spv ${vulkan_folder}/shaders/product.comp
                RESULT_VARIABLE too_old OUTPUT_QUIET ERROR_QUIET)
if(NOT too_old AND known MATCHES "cooperative_matrix")
  shader(cooperative_product product.comp -DCOOPERATIVE)
  set_property(SOURCE ${vulkan_sources} APPEND PROPERTY COMPILE_DEFINITIONS PIPPIN_VK_COOPERATIVE)
endif()
set_property(SOURCE ${vulkan_sources} APPEND PROPERTY COMPILE_OPTIONS -isystem ${generated})
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/backends/backends.c APPEND PROPERTY COMPILE_DEFINITIONS PIPPIN_WITH_VULKAN)
