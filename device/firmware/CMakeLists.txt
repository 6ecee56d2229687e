# In your own project: add_subdirectory(this folder), then target_link_libraries(your_firmware PRIVATE edgefl).
cmake_minimum_required(VERSION 3.21)
project(edgefl C)

set(EDGEFL_PORT "" CACHE STRING "An example program to build as well: host, or a target such as cortex-m4")
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()

set(sources blob_store codec convolution dense detector fixed floor frozen graphs job levels link model open_task own
  random samples screen session sha256 solved sums survey task_check trainer update wire work)
list(TRANSFORM sources REPLACE "(.+)" "src/\\1.c")
add_library(edgefl STATIC ${sources})
target_include_directories(edgefl PUBLIC include)
target_compile_features(edgefl PUBLIC c_std_99)
if(TARGET zephyr_interface)
  target_link_libraries(edgefl PRIVATE zephyr_interface) # the board's CPU flags; Zephyr's C library has the maths
else()
  target_link_libraries(edgefl PUBLIC m)
endif()

if(EDGEFL_PORT STREQUAL "host")
  find_library(MOSQUITTO mosquitto REQUIRED)
  add_executable(edgefl_host ports/host/main.c)
  target_link_libraries(edgefl_host PRIVATE edgefl ${MOSQUITTO})
elseif(EDGEFL_PORT AND EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/ports/${EDGEFL_PORT}/link.ld")
  set(port ${CMAKE_CURRENT_SOURCE_DIR}/ports/${EDGEFL_PORT})
  set(bare ${CMAKE_CURRENT_SOURCE_DIR}/ports/bare)
  add_executable(firmware.elf ${port}/board.c ${bare}/startup.c ${bare}/serial.c ${bare}/mqtt.c ${bare}/main.c)
  target_link_libraries(firmware.elf PRIVATE edgefl)
  target_link_options(firmware.elf PRIVATE "-L${bare}" "-T${port}/link.ld")
elseif(EDGEFL_PORT)
  message(FATAL_ERROR "EDGEFL_PORT is ${EDGEFL_PORT}. It should be host, cortex-m0, cortex-m4, cortex-m33 or rv32imc.")
endif()
