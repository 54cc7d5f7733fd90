cmake_minimum_required(VERSION 3.18)
include(cmake/version.cmake)
project(Sluice VERSION ${SLUICE_VERSION} LANGUAGES C)

option(SLUICE_TESTS "Build the C tests" OFF)
option(SLUICE_PYTHON "Build the Python package, in <build>/python" OFF)
option(SLUICE_WERROR "Treat warnings as errors" OFF)
option(SLUICE_BASELINE_ONLY "Compile the kernels for no instruction set but the baseline" OFF)
set(SLUICE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Results must not depend on what the compiler chooses to contract: fused multiply-adds are written.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wconversion
                    -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
if(SLUICE_WERROR)
    add_compile_options(-Werror)
endif()
if(SLUICE_SANITIZE)
    add_compile_options(-fsanitize=${SLUICE_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${SLUICE_SANITIZE})
endif()
find_package(Threads REQUIRED)

include(cmake/families.cmake)
include(cmake/kernels.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/kernels/")
add_library(sluice_objects OBJECT ${library_sources} src/kernels/select.c)
target_include_directories(sluice_objects PRIVATE include src)
include(cmake/backends.cmake)

add_library(sluice_shared SHARED $<TARGET_OBJECTS:sluice_objects> ${SLUICE_KERNEL_OBJECTS})
add_library(sluice_static STATIC $<TARGET_OBJECTS:sluice_objects> ${SLUICE_KERNEL_OBJECTS})
set_target_properties(sluice_shared PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(sluice_shared sluice_static PROPERTIES OUTPUT_NAME sluice)
foreach(library sluice_shared sluice_static)
    target_include_directories(${library} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

# The executables are linked with the static library, so that starting one takes no search and few
# relocations.
file(GLOB common_sources CONFIGURE_DEPENDS apps/common/*.c)
add_library(sluice_apps STATIC ${common_sources})
target_include_directories(sluice_apps PUBLIC apps)
target_link_libraries(sluice_apps PUBLIC sluice_static m)
add_dependencies(sluice_apps sluice_backends)

file(GLOB cli_sources CONFIGURE_DEPENDS apps/cli/*.c)
add_executable(sluice ${cli_sources})
target_link_libraries(sluice PRIVATE sluice_apps)
include(cmake/pictures.cmake)
include(cmake/server.cmake)

if(SLUICE_PYTHON)
    include(cmake/python.cmake)
endif()
include(cmake/install.cmake)

if(SLUICE_TESTS)
    enable_testing()
    file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
    foreach(source ${example_sources})
        get_filename_component(name ${source} NAME_WE)
        add_executable(${name} ${source})
        target_link_libraries(${name} PRIVATE sluice_shared)
        set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples)
        if(NOT name STREQUAL run_model) # it takes files, which tests/python/test_install.py makes
            add_test(NAME example_${name} COMMAND ${name})
            set_tests_properties(example_${name} PROPERTIES TIMEOUT 60)
        endif()
    endforeach()

    add_subdirectory(tests)
endif()
