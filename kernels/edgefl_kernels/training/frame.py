"""The numbers that Python and compiled code share. Each thread has a frame: an int64 for each of the names below."""

(
    # Addresses
    WEIGHTS,
    BUFFERS,
    CONSTANTS,
    GRADIENT,  # this thread's; those of the threads lie end to end
    OWN,  # this thread's scratch
    BATCH,  # the activations of all samples in hand, a sample after another
    SAMPLES,  # those of the piece in hand
    PASSING,  # the thread's first of those, which every piece reuses for what it need not keep
    X,  # the raw samples of the piece in hand
    EXTRAS,  # a row for each of them: targets and the like going in, outputs coming out
    ALL_X,
    ALL_EXTRAS,
    FIRST_MOMENT,  # or 0
    SECOND_MOMENT,  # or 0
    OFFSET,  # added to each gradient, or 0
    RATES,  # this thread's float64 values, named below
    MEETING,  # shared by the threads: a counter, then a float64 for each
    YIELD,  # the C library's sched_yield
    # Sizes, in floats
    WEIGHT_SIZE,
    SAMPLE_SIZE,
    EXTRA_SIZE,
    # Counts
    X_BYTES,  # in a raw sample, whose values are float32 or uint8
    ROWS,  # of ALL_X
    BATCH_SIZE,
    PIECE,  # samples that a thread takes at once; 0 keeps its share of a batch whole
    COUNT,  # samples in the piece
    TOTAL,  # samples in the batch
    THREAD,
    THREADS,
    LENGTH,
) = range(30)

LOSS, RATE, MOMENTUM, SLOPE, CLIP, FIRST_DECAY, SECOND_DECAY, RATES_LENGTH = range(8)

LINE = 16  # floats in a cache line

# What a product starts from
ZERO, BIAS, ITSELF = range(3)

# The rows of a normalisation layer's table, each with a value for every channel
MEAN, SQUARES, SUM, DOT, SCALE, SHIFT, CENTRE, INVERSE, TILT, LEVEL, NORM_ROWS = range(11)

# What `graphs.run` can do, and the columns of its table
PRODUCT, MIX, COPY, FILTERS, TOTAL_OF, MEAN_OF, SQUARES_OF, POWER_OF, MOST_OF, LEAST_OF = range(10)
ADD, SUBTRACT, MULTIPLY, DIVIDE, LARGER, SMALLER, ABOVE, CHOOSE, MISSING, ROOT, LOGARITHM, SQUASH = range(10, 22)
OPERATION, ROWS_EACH, RUN, Y_ROWS, A_ROWS, B_ROWS, C_ROWS, Y_STEP, A_STEP, B_STEP, C_STEP, COLUMNS = range(12)
TILE = 6  # rows of its products

ACTIVATIONS = (
    "clamp",
    "affine",
    "leaky_relu",
    "elu",
    "tanh",
    "sigmoid",
    "silu",
    "gelu",
    "gelu_tanh",
    "hardsigmoid",
    "hardswish",
    "square",
    "log",
    "sqrt",
    "reciprocal",
)
CLAMP, AFFINE, LEAKY_RELU, ELU, TANH, SIGMOID, SILU, GELU, GELU_TANH, HARDSIGMOID, HARDSWISH = range(11)
SQUARE, LOG, SQRT, RECIPROCAL = range(11, len(ACTIVATIONS))
