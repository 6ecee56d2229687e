"""edgefl_model.h and job.c: the sizes, names and frozen weights of one job."""

from collections.abc import Sequence
from math import prod

from edgefl.platforms.firmware.design import Design
from edgefl.platforms.firmware.features_c import NO_FEATURES
from edgefl.platforms.firmware.literals import c_array, c_list, c_string
from edgefl.platforms.firmware.solved import SENDING_BYTES
from edgefl.support.plaintext import listed
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.wire import digest_of, pack_names
from edgefl_device.data.targets import forecast_channels

_NOTICE = "/* Written by `edgefl firmware`. */"
_MOST_WORDS = 300  # bytes of names in an error


def model_header(design: Design) -> str:
    job, program = design.job, design.program
    places = {slot.name: slot.offset for slot in program.given_constants}
    features, scratch = NO_FEATURES | dict(design.code.macros), str(design.scratch_values)
    if program.frozen:
        scratch = f"({design.scratch_values - SENDING_BYTES // 4} + 2 * (EDGEFL_CHUNK > 512 ? EDGEFL_CHUNK : 512))"
    public = {
        "JOB": c_string(job.name),
        "MODEL": c_string(design.name),
        "OBJECTIVE": f"EDGEFL_{job.objective.kind.upper()}",
        "OUTPUTS": program.outputs,
        "CLASSES": program.outputs,
        "CHANNELS": f"{program.shape[0]} /* a sample's first axis */",
        "SAMPLE_VALUES": f"{prod(program.shape)} /* {' x '.join(map(str, program.shape))}, the last axis fastest */",
        "WEIGHTS": design.weight_count,
        "FEATURES": program.feature_width,
        "PROTOTYPE_VALUES": program.outputs * program.feature_width * program.prototypes,
        "REACH": features.pop("REACH"),
    }
    private = {
        "CAPABILITIES": ", ".join(str(int(one)) for one in sorted(design.capabilities)),
        "AXES": len(program.shape),
        "FROZEN": int(program.frozen),
        "FROZEN_VALUES": len(design.frozen),
        "SENT_VALUES": design.sent_values,
        "GIVEN_VALUES": design.given_values,
        "THRESHOLD_AT": places.get("<threshold>", 0),
        "TARGET_MEAN_AT": places.get("<target mean>", 0),
        "TARGET_DEVIATION_AT": places.get("<target deviation>", 0),
        "MOST_SCORED": design.most_scored,
        **features,
        "OWN_SCALING": int(program.own_scaling),
        "METRICS": program.metrics,
        "CONFUSION": int(design.confusion),
        "HEAD_BIAS_AT": design.head_bias.offset if design.head_bias else "(-1)",
        "CLIPS": int(design.clips),
        "KEEPS": int(design.keeps),
        "SCRATCH_VALUES": scratch,
        "STATES": design.states,
        "BUFFER_BYTES": design.buffer_bytes,
        "HOLDS_OUT": int(design.validation > 0),
        "VALIDATION_SHARE": repr(float(design.validation)),
        "VALIDATION_BAR": f"{int(design.validation * 2**32)}u",
        "OVERLAPS": _overlaps(design),
        "TIMED": int(bool(job.data.window or job.data.time)),
        "SEED": f"{job.seed}u",
        "CLASSES_IN_WORDS": _in_words(design.schema.classes),
        "COLUMNS_IN_WORDS": _in_words(design.schema.columns),
    }
    lines = [_NOTICE, "#ifndef EDGEFL_MODEL_H", "#define EDGEFL_MODEL_H", ""]
    lines += [f"#define EDGEFL_{name} {value}" for name, value in public.items()]
    lines += ["", "/* For the library alone. */", *(f"#define EFL_{name} {value}" for name, value in private.items())]
    return "\n".join([*lines, "", "#endif", ""])


def job_source(design: Design) -> str:
    schema, program = design.schema, design.program
    for name in schema.classes + schema.columns:
        if "\0" in name:
            raise EdgeflError(f"The name {listed([name])} holds a zero byte, which would end it in C. Rename it.")
    definitions = {
        "uint8_t efl_program_digest[EFL_DIGEST]": c_list(program.digest),
        "uint8_t efl_classes_digest[EFL_DIGEST]": c_list(digest_of(pack_names(schema.classes))),
        "uint8_t efl_columns_digest[EFL_DIGEST]": c_list(digest_of(pack_names(schema.columns))),
        "uint32_t efl_shape[EFL_AXES]": c_list(program.shape),
        "char *const edgefl_class_names[EDGEFL_CLASSES]": _one_a_line([*map(c_string, schema.classes)]),
        "char *const edgefl_column_names[]": _one_a_line([*map(c_string, schema.columns), "NULL"]),
        "uint32_t efl_last_values[]": c_list(_last_values(design)),
        "float efl_frozen[]": c_array(design.frozen),
    }
    body = "".join(f"\nconst {declaration} = {value};\n" for declaration, value in definitions.items())
    return f'{_NOTICE}\n#include <math.h>\n\n#include "program.h"\n{body}'


def _overlaps(design: Design) -> int:
    """How many windows before a window share rows with it, where the board cuts them as the job does."""
    reader = design.job.reader()
    return (reader.window + reader.steps_ahead - 1) // (reader.stride or reader.window) if reader.window else 0


def _last_values(design: Design) -> list[int]:
    schema = design.schema
    if not design.job.objective.traits.looks_ahead:
        return []
    channels = forecast_channels(schema.classes, schema.columns, schema.shape[0])
    return [(channel + 1) * prod(schema.shape[1:]) - 1 for channel in channels]


def _one_a_line(items: Sequence[str]) -> str:
    return "{\n" + "".join(f"    {item},\n" for item in items) + "}"


def _in_words(names: Sequence[str]) -> str:
    return c_string(listed(names, 12).encode()[:_MOST_WORDS].decode(errors="ignore"))
