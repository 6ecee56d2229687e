#!/bin/sh
# Made-up readings of pump number $1, about 200 a second, as JSON lines.
# While the file pump-$1.clogged exists, its flow is low for its current and its pressure is high.
exec awk -v pump="$1" 'function noise(size) { return size * (rand() + rand() + rand() - 1.5) }
BEGIN {
  srand(pump)
  for (n = 0; ; n++) {
    if (n % 20 == 0) {
      fflush()
      if (system("sleep 0.1") != 0) exit
      clogged = system("test -e pump-" pump ".clogged") == 0
    }
    load = 1 + 0.1 * pump + 0.2 * sin(n / 9) + noise(0.02)
    flow = 40 * load * (clogged ? 0.8 : 1) + noise(0.6)
    pressure = 3 * load * (clogged ? 1.15 : 1) + noise(0.05)
    printf "{\"flow\": %.2f, \"pressure\": %.3f, \"current\": %.2f}\n", flow, pressure, 12 * load + noise(0.2)
  }
}'
