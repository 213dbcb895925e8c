"""Where an online learner keeps things. A kernel call pays for each argument, so there are three.

`table` has a column for each record. Its rows are the numbers, the target, the weight, the place of
each factor's level (negative for a new one), and last the prediction, which the kernel writes.

`state` has a column, or place, for each term: the design's dense terms, padded to whole lanes, and
then the levels in the order they were first learned. `layout` holds the whole numbers that
describe the design.
"""

# Weights that ask for something other than learning.
PREDICT, IGNORE = 0.0, -1.0

# The rows of `state`. These are what has been learned...
(
    SCALARS,
    SHIFT,  # By column, not by term; as are the next two.
    FILL,  # The mean of the values that were present...
    PRESENT,  # ...and their count.
    MEAN,  # Of a dense term, over the rows that the tracker remembers.
    VARIANCE,
    LOW,
    HIGH,
    LEVEL_WEIGHT,
    LEVEL_SEEN,  # The row count when a level was last met.
    FAST,  # The coefficients of the tracker, which takes large steps.
    MAIN,  # Those of least squares, or the tracker's average.
    CENTRE,  # A dense term's mean: at the last rebuild; or with sgd, since the last review.
    HELD,  # Added to a variance, so that a quiet term keeps some of its scale. Never zero.
    EVIDENCE,  # That a quiet term still moves the target: a fading sum of t-values.
    SQUARES,  # Since the last review: the sum of its squared deviations...
    PULL,  # ...and of its deviations times the tracker's moves.
    LAST_WILD,  # The row count at a term's last wild value.
) = range(18)
LEARNED_ROWS = 18
# ...these follow from the settings, or are scratch; and (XᵀX + prior)⁻¹ takes all the rest.
SETUP, MOVABLE, WANTED, TERM, WORK, OLD_MEAN, OLD_VARIANCE, INVERSE = range(18, 26)

# In the row SCALARS.
(
    ROWS,
    WEIGHT,
    USED,  # The places so far.
    DUE,  # The row count at which least squares must be rebuilt, or sgd's scales reviewed.
    GROWTH,  # The newest row's extra weight: raising it is cheaper than fading all the others.
    AVERAGED,  # The rows in the tracker's average.
    TYPICAL,  # A mean absolute error that outliers hardly move.
    FAST_COST,
    MAIN_COST,
    TRACKING,  # Whether the tracker answers.
    MOVES,  # The sum of the tracker's squared moves since the last review.
) = range(11)
WATCHED = GROWTH  # sgd has no growth, and keeps there the rows since the last review.
# Then two sets of progressive figures: the weight, the three means that `Metrics` keeps, and the
# target's mean and variance.
FIGURES = 6
TOTAL_WEIGHT, COST, FIRST_ERROR, SECOND_ERROR, TARGET_MEAN, TARGET_VARIANCE = range(FIGURES)
OVERALL, RECENT = 11, 11 + FIGURES
SCALAR_COUNT = RECENT + FIGURES

# In the row SETUP.
LIMIT, LOSS_PARAMETER, STEP, STEP_FLOOR, FORGETTING, GROWTH_RATE, RECENT_DECAY = range(7)
SCALE_RATE = 7  # The least share of a row in the scales; zero if they are never forgotten.

# The rows of `layout`: the sizes; two for each dense term, as in `kernels.terms`; and three for
# each block, whose term is OFFSET places after its level's first.
SIZES, PARENT, COLUMN, FACTOR, MULTIPLIER, OFFSET = range(6)
# In the row SIZES.
NUMBERS, WIDTH, PADDED, BLOCKS, LOSS, EXACT, INTERCEPT, FILLS = range(8)

LEVEL_PRIOR_ROWS = 3.0  # A new level starts as if this many rows had shown it to have no effect.
LIGHTEST, HEAVIEST = 1e-30, 1e30  # Weights beyond these could take the sums out of float64.
TINY = 1e-200  # Keeps a constant term's zero variance out of a divisor.
HUGE = 1e120  # A score whose square is still finite.


def table_height(numbers: int, factors: int) -> int:
    return numbers + factors + 3  # With the target, the weight and the prediction.
