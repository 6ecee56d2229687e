/* A Cortex-M33 in its secure state, as qemu-system-arm -M mps2-an505 has it. */
#define CLOCK 20000000
#define UARTS 0x50200000
#define UART_INTERRUPT 32
#include "../bare/mps2.h"
