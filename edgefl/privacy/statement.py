"""What a run guarantees and what it does not, in sentences for summary.json and the report."""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context

from edgefl.job import Job
from edgefl.privacy.journal import Book
from edgefl.support.plaintext import counted


def statement(job: Job, epsilon: float | None, book: Book) -> list[str]:
    return [
        *(() if epsilon is None else _of_noise(job, epsilon, book)),
        *_of_masks(job, book),
        *(_public_with_masks(job) if epsilon is None else _public_with_noise(job)),
        "Nobody has audited this software's privacy.",
    ]


def _of_noise(job: Job, epsilon: float, book: Book) -> Iterator[str]:
    table = job.privacy
    yield (
        f"Each training sample has differential privacy with ε = {_upward(epsilon)} and "
        f"δ = {table.delta:g}: had that sample added nothing to the updates, no outcome of this run would be more "
        f"than {_upward(math.exp(epsilon))} times as likely or as unlikely, except with a chance of δ."
    )
    yield (
        f"That is for {counted(book.steps_spent, 'step')} of the {book.steps_allowed:,} that the budget of "
        f"ε = {table.epsilon:g} allows, repeated rounds included. Each step took each sample with a chance of "
        f"{table.sampling_rate:g}, clipped its gradient to a length of {table.clip:g}, and added noise of "
        f"{book.noise:g} times that."
    )
    yield _of_samples(job)
    yield "It covers the samples as they are after reading, and not which rows a device fills in or leaves out."
    yield "Other runs on the same data, trials of other settings too, spend privacy of their own, and it adds up."
    if job.model.weights:
        yield "Whatever the starting weights (model.weights) reveal of their own training data is not covered."


def _of_samples(job: Job) -> str:
    data, wider = job.data, "A person, machine or device with many samples is protected less than one sample is."
    if not data.window:
        return f"A sample is one row, picture or recording. {wider}"
    rows = data.window + (data.horizon if job.objective.traits.looks_ahead else 0)
    sharing = math.ceil(rows / (data.stride or data.window))
    overlap = f"Samples overlap: a row is in up to {sharing} of them, so its ε can be {sharing} times this or more. "
    return f"A sample is {rows} rows of a log. {overlap if sharing > 1 else ''}{wider}"


def _of_masks(job: Job, book: Book) -> Iterator[str]:
    table = job.privacy
    if not table.secure_aggregation:
        yield "Each device added all the noise itself, so ε also covers its single updates, which were not masked."
        return
    smallest = f" The smallest sum held {counted(book.smallest_sum, 'device')}." if book.smallest_sum else ""
    yield f"Updates were masked, so the coordinator and the broker learnt only their sum in each round.{smallest}"
    yield (
        "This assumes that the coordinator and the broker follow the protocol, and neither swap keys nor invent "
        "devices. Devices that tell the coordinator their secrets can be subtracted from a sum, and if they are half "
        "of a device's neighbours they expose its update."
    )
    if table.epsilon is None:
        yield (
            "There is no differential privacy: the sums and the model can reveal facts about the data, most of all "
            "in a small fleet, or when rounds with different devices are compared."
        )
    else:
        yield (
            "The devices shared the noise between them, so ε also assumes that each added its share, and that the "
            f"noise of at most {counted(table.colluders, 'device')} is known to anyone else."
        )


def _public_with_noise(job: Job) -> Iterator[str]:
    table, traits = job.privacy, job.objective.traits
    yield (
        "Public, and outside the guarantee: each device's id, capabilities, memory size, column names, sample shape "
        "and numbers of samples, whether it failed, and when it answered."
    )
    if not table.withholds("normalization"):
        sums = "each channel" + (" and target" if traits.has_targets else "")
        yield (
            f"Each device's mean and deviation of {sums} left without noise (privacy.public), so ε does not hold "
            "against someone who uses them and knows the device's other samples."
        )
    if not table.withholds("validation"):
        yield "Scores on the validation parts left without noise (privacy.public), so those samples are not protected."
    yield (
        "Kept on the devices: losses, class names and counts, histograms, notes on their data, the text of errors"
        f"{', alarm thresholds' if traits.needs_threshold else ''} and resource readings. Any test set is the "
        "coordinator's own, and is not protected."
    )


def _public_with_masks(job: Job) -> Iterator[str]:
    traits = job.objective.traits
    always = [
        "its id, capabilities, memory size and resource readings",
        "its column names and sample shape" + (", its classes, and which have one sample" * traits.has_classes),
        "its numbers of samples and steps, its training loss, and its largest value to within a factor of 2",
        "notes and errors, which can quote its data",
        "its scores on its validation part, if it has one" + (", and its threshold" if traits.needs_threshold else ""),
    ]
    chosen = {
        "its mean and deviation of each channel": job.data.normalize or job.fleet.share_histograms,
        "its mean and deviation of each target": traits.has_targets,
        "its count of each class": job.objective.balance or (job.fleet.share_histograms and traits.has_classes),
        "its histograms, and more detailed scores": job.fleet.share_histograms,
        "some of its predictions and true values": job.fleet.share_predictions,
    }
    yield f"Not masked, for each device: {'; '.join(always + [what for what, sent in chosen.items() if sent])}."
    if job.strategy.head == "closed-form" or job.strategy.name in ("fedproto", "protonorm"):
        yield "Features were summed class by class, so the sum for a class that one device holds is that device's own."


def _upward(number: float) -> str:
    """Three digits, never below the truth."""
    return f"{Context(prec=3, rounding=ROUND_CEILING).create_decimal_from_float(number):g}"
