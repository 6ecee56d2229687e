/* A Cortex-M4F, as qemu-system-arm -M mps2-an386 has it. */
#define CLOCK 25000000
#define UARTS 0x40004000
#define UART_INTERRUPT 0
#include "../bare/mps2.h"
