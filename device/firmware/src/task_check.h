#ifndef EFL_TASK_CHECK_H
#define EFL_TASK_CHECK_H

#include "wire.h"

/* Why this firmware cannot do the task, or NULL. */
const char *efl_check_task(const efl_task *task);

#endif
