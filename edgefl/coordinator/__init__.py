"""Running a job: enrolment, rounds, evaluation, checkpoints and the run folder."""
