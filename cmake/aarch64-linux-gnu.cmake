# Cross-compiles for 64-bit Arm Linux with Debian's gcc-aarch64-linux-gnu. Tests run under qemu.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
# The static qemu: version 7.2 of the other aborts when the child of a fork starts a thread.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64-static -L /usr/aarch64-linux-gnu)
