"""python -m benchmarks.learner DATA [STUDY...]; DATA is the folder with the data sets."""

from benchmarks.arguments import run_studies
from benchmarks.learner import anomalies, classes, costs, numbers, speed, watching

_STUDIES = classes.signals, classes.sound, classes.fashion, classes.cifar, numbers.cmapss, numbers.beijing
STUDIES = {
    study.__name__: study
    for study in (
        *_STUDIES,
        anomalies.skab,
        anomalies.gross,
        costs.costs,
        watching.watching,
        speed.filters,
        speed.whole,
    )
}

if __name__ == "__main__":
    run_studies(__doc__, STUDIES)
