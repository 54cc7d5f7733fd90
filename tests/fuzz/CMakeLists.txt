# A program fuzz_NAME for each target: with SLUICE_FUZZ a fuzzer, and otherwise one that replays files.

option(SLUICE_FUZZ "Build the fuzz targets with libFuzzer; needs clang" OFF)

add_library(fuzz_support STATIC target.c replay.c)
target_link_libraries(fuzz_support PUBLIC test_support sluice_apps)
add_library(fuzz_mutations OBJECT mutate.c tree.c)
target_link_libraries(fuzz_mutations PRIVATE fuzz_support)

set(targets onnx value safetensors)
set(guided sluice_objects sluice_apps) # not the kernels, whose branches only follow sizes
if(SLUICE_HAS_SERVER)
    set(server_parts datatypes elements fault outline request response room)
    list(TRANSFORM server_parts REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/apps/server/\\1.c")
    add_library(fuzz_server STATIC ${server_parts})
    target_link_libraries(fuzz_server PUBLIC sluice_apps jansson)
    target_link_libraries(fuzz_support PUBLIC fuzz_server)
    list(APPEND targets request)
    list(APPEND guided fuzz_server)
endif()

foreach(name ${targets})
    add_executable(fuzz_${name} ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
    if(SLUICE_FUZZ)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    endif()
endforeach()

if(SLUICE_FUZZ)
    # scripts/fuzz stops at undefined behaviour. With halt_on_error=0, one run lists all of it.
    foreach(library ${guided})
        target_compile_options(${library} PRIVATE -fsanitize-recover=undefined
                               -fsanitize-coverage=inline-8bit-counters,pc-table)
    endforeach()
    # Watching comparisons finds a parser's keywords. In operators it would take half of the time.
    file(GLOB_RECURSE parsers ${PROJECT_SOURCE_DIR}/src/formats/*.c)
    set_property(SOURCE ${parsers} ${server_parts} TARGET_DIRECTORY ${guided}
                 APPEND PROPERTY COMPILE_OPTIONS -fsanitize-coverage=trace-cmp)
    target_link_libraries(fuzz_onnx PRIVATE fuzz_mutations)
endif()
