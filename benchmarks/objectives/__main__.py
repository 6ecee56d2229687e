"""python -m benchmarks.objectives DATA [cmapss] [beijing] [skab] [digits]; DATA is the folder with the archives."""

from benchmarks.arguments import run_studies
from benchmarks.objectives import beijing, cmapss, digits, skab

STUDIES = {"cmapss": cmapss.main, "beijing": beijing.main, "skab": skab.main, "digits": digits.main}

if __name__ == "__main__":
    run_studies(__doc__, STUDIES)
