# Reads SLUICE_VERSION from the one place that states it.

set(version_header ${CMAKE_CURRENT_LIST_DIR}/../include/sluice/version.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_header})
file(STRINGS ${version_header} version_parts REGEX "^#define SL_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version_parts REPLACE "^.* " "")
list(JOIN version_parts . SLUICE_VERSION)
