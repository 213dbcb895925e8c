"""Where an online learner keeps things. A kernel call pays for each argument, so there are three.

`records` has a row for each record: a one, the numbers and the target, padded with zeros to whole
lanes; then the weight, the prediction, the code of each of the design's factors up to its first
bag, and for each bag where its entries are.

`state` has a column, or place, for each dense term, padded to whole lanes. With least squares, each
level takes the next place when it is first learned.

`layout` holds whole numbers: the design's sizes, and the addresses of the loss's formulas and of
each block's table of levels.
"""

# In a record, after the padding.
WEIGHT, PREDICTION, CODES = range(3)
# For a bag: the addresses of its codes and of its values, and their count.
BAG_CODES, BAG_VALUES, BAG_COUNT, BAG_FIELDS = range(4)
# In place of a weight: only predict this record; or pass over it, as it has a gap.
PREDICT, SKIP = 0.0, -1.0

# The rows of `state`. These are what has been learned.
(
    SCALARS,
    SHIFT,  # By position in a record, as are the next two.
    FILL,  # The mean of the values that were present.
    PRESENT,  # Their count.
    MEAN,  # Of a dense term, over the rows that the tracker remembers.
    VARIANCE,
    LOW,
    HIGH,
    FAST,  # The coefficients of the tracker, which takes large steps.
    MAIN,  # Those of least squares, or the tracker's average.
    CENTRE,  # A dense term's mean: at the last rebuild; or with sgd, since the last review.
    HELD,  # Added to a variance, so that a quiet term keeps some of its scale. Never zero.
    T_VALUES,  # A fading sum, which shows whether a quiet term still moves the target.
    SQUARES,  # Since the last review: the sum of a term's squared deviations.
    COVARIANCE,  # And the sum of its deviations times the tracker's moves.
    LAST_WILD,  # The row count at a term's last wild value.
    PRIOR,  # By block, as are the next two: the precision that a level starts with.
    PRIOR_GRADIENT,  # Since the prior last moved: the cost's gradient in its logarithm.
    PRIOR_SQUARES,  # And the sum of the squares of that gradient's parts.
) = range(19)
LEARNED_ROWS = 19
# These follow from the settings, or are scratch.
SETUP, MOVABLE, WANTED, TERM, WORK, OLD_MEAN, OLD_VARIANCE = range(19, 26)
# The next rows are one list, with these fields for each level of the record at hand.
LISTED, LISTED_FIELDS = 26, 7
ADDRESS, BLOCK, VALUE, EFFECT, OWN_PRIOR, TOTAL_PRECISION, DIRECTION = range(LISTED_FIELDS)
INVERSE = LISTED + LISTED_FIELDS  # With least squares, (XᵀX + prior)⁻¹ takes all the other rows.

# In the row SCALARS.
(
    ROWS,
    TOTAL,  # Their weight.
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
FIGURES_WEIGHT, COST, FIRST_ERROR, SECOND_ERROR, TARGET_MEAN, TARGET_VARIANCE = range(FIGURES)
OVERALL, RECENT = 11, 11 + FIGURES
SCALAR_COUNT = RECENT + FIGURES

# In the row SETUP.
(
    LIMIT,  # On the size of a number.
    MOST_PLACES,  # Beyond these, least squares hands over to sgd.
    PARAMETER,  # The loss's.
    PARAMETER_PER_ERROR,  # This and the next three are as in `Family` and its `StepScale`.
    LEAST_GAIN,
    GAIN_PER_ERROR,
    ERROR_CAP,
    STEP,
    STEP_FLOOR,
    FORGETTING,  # The share of its weight that a row loses with each later row.
    GROWTH_RATE,
    RECENT_DECAY,
    SCALE_RATE,  # The least share of a row in the scales; zero if they are never forgotten.
    HALVINGS,  # Of a row's weight, for each later row.
    LISTED_AT,  # The row count up to which the listed levels have been faded.
) = range(15)

# The rows of `layout`: the sizes; two for each dense term, as in `kernels.terms`; and three for
# each block, of which the first is where a record has its code or its bag.
SIZES, PARENT, COLUMN, POSITION, MULTIPLIER, TABLE = range(6)
# In the row SIZES.
(
    NUMBERS,
    INPUTS,  # Where a record's padding ends.
    WIDTH,
    PADDED,
    BLOCKS,
    FIRST_BAG,  # The blocks from here on are bags, which only sgd takes.
    MULTIPLIED,  # Whether a number multiplies the levels of any block.
    EXACT,
    INTERCEPT,
    FILLS,
    DERIVATIVES,
    ERRORS,
    LINKED,  # Whether the prediction differs from the score.
    CORNER,
) = range(14)

# A block's table has a row of these fields for each level, by its code.
EVIDENCE, PRECISION, SEEN, LEVEL_WEIGHT = range(4)
FIELDS = 4
PLACE = LEVEL_WEIGHT  # Least squares has the levels' weights in its sums, and keeps this instead.

LEVEL_PRIOR_ROWS = 3.0  # Least squares starts a level as if this many rows had shown no effect.
LIGHTEST, HEAVIEST = 1e-30, 1e30  # Weights beyond these could take the sums out of float64.
TINY = 1e-200  # Keeps a constant term's zero variance out of a divisor.
HUGE = 1e120  # A score whose square is still finite.
