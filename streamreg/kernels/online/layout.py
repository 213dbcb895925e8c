"""Where an online learner keeps things: in three arrays, as each argument slows a kernel's call.

`records` has a row for each record: a one, the numbers and the target, padded with zeros to whole
lanes; then the fields below, the code of each of the design's factors up to its first bag, and for
each bag where its entries are.

`state` has a column, or place, for each dense term, padded to whole lanes. With least squares, each
level takes the next place when it is first learned.

`layout` holds whole numbers: the design's sizes, and the addresses of the loss's formulas and of
each block's table of levels.
"""

# In a record, after the padding.
(
    WEIGHT,
    OFFSET,
    TIME,  # In seconds, or NaN.
    SERVED,  # The score that was served for it earlier, or NaN.
    LABEL_ROW,  # If a later record is this one with its label, how many rows later that is.
    SCORE,  # The kernel writes this and the next three.
    PREDICTION,
    ROW_COST,
    ROW_GROWTH,
    CODES,
) = range(10)
# For a bag: the addresses of its codes and of its values, and their count.
BAG_CODES, BAG_VALUES, BAG_COUNT, BAG_FIELDS = range(4)
# In place of a weight: only predict this record; or pass over it, as it has a gap.
PREDICT, SKIP = 0.0, -1.0

# The rows of `state`. These are what has been learned.
(
    SCALARS,
    FIGURES,
    SHIFT,  # By position in a record, as are the next two.
    FILL,  # The mean of the values that were present.
    PRESENT,  # Their count.
    MEAN,  # Of a dense term, over the rows that the tracker remembers.
    VARIANCE,
    LOW,
    HIGH,
    FAST,  # The coefficients of the tracker, which takes large steps.
    MAIN,  # Those of least squares, or the tracker's average.
    CENTRE,  # A dense term's mean: at the last rebuild; or with sgd, over the rows watched.
    HELD,  # Added to a variance, so that a quiet term keeps some of its scale. Never zero.
    T_VALUES,  # A fading sum, which shows whether a quiet term still moves the target.
    SQUARES,  # Over the rows watched for the next review: the sum of a term's squared deviations.
    COVARIANCE,  # And the sum of its deviations times the tracker's moves.
    LAST_WILD,  # The row count at a term's last wild value.
    PRIOR,  # By block, as are the next two: the precision that a level starts with.
    PRIOR_GRADIENT,  # Since the prior last moved: the cost's gradient in its logarithm.
    PRIOR_SQUARES,  # And the sum of the squares of that gradient's parts.
) = range(20)
LEARNED_ROWS = 20
# These follow from the settings, or are scratch.
SETUP, MOVABLE, WANTED, TERM, WORK, OLD_MEAN, OLD_VARIANCE = range(20, 27)
INVERSE = 27  # With least squares, (XᵀX + prior)⁻¹ takes all the other rows.

# In the row SCALARS.
(
    ROWS,
    TOTAL,  # Their weight.
    USED,  # The places so far.
    DUE,  # The row count at which least squares must be rebuilt, or sgd's scales reviewed.
    STEPS,  # The tracker's steps shrink as these grow. They are the rows, or a class's own rows.
    AVERAGED,  # The rows in the tracker's average.
    TYPICAL,  # A mean absolute error that outliers hardly move.
    FAST_COST,
    MAIN_COST,
    TRACKING,  # Whether the tracker answers.
    WATCHED,  # The rows watched for the next review.
    MOVES,  # The sum of the tracker's squared moves on them.
    PRIOR_STEPS,  # How often the levels' priors have moved.
    PRIOR_CURVATURE,  # That of the rows since then.
    NOW,  # The time of the latest record, or HUGE.
    REMEMBERED,  # The count of the rows, each by what is left of its weight.
    FORGOTTEN,  # The share of its weight that the first of them has lost.
    # The newest row's extra weight, as raising it is cheaper than fading all the others:
    GROWTH,  # in least squares,
    LEVEL_GROWTH,  # in the tables of levels,
    COUNT_GROWTH,  # and in the recent counts.
    SIGN,  # −1 once the two classes have changed places. A record's SCORE and SERVED ignore that.
    CLASSES,  # Those of a multinomial target that have arrived.
    POSITIVES,  # This and the rest are for a log link; see `gains`.
    TARGET_SUM,
    EXPOSURE,
    CURVATURE,
    NOISE,
) = range(27)
SCALAR_COUNT = 27

# The row FIGURES has two sets of progressive figures. Each is a weight, and means by that weight.
FIGURE_COUNT = 7
FIGURES_WEIGHT, COST, FIRST_ERROR, SECOND_ERROR, TARGET_MEAN, TARGET_VARIANCE, BIAS = range(7)
OVERALL, RECENT = 0, FIGURE_COUNT

# In the row SETUP.
(
    LIMIT,  # On the size of a number.
    LARGEST_SCORE,
    MOST_PLACES,  # Beyond these, least squares hands over to sgd.
    PARAMETER,  # The loss's.
    PARAMETER_PER_ERROR,  # This and the next three are as in `Family` and its `StepScale`.
    LEAST_GAIN,
    GAIN_PER_ERROR,
    ERROR_CAP,
    STEP,
    LEAST_STEP,
    HALVINGS,  # Of a row's weight, for each later row or second. Zero without a half-life.
    # With a half-life, `forgetting` sets these for the record at hand.
    GROWTH_RATE,  # How much more it weighs than the one before.
    RECENT_DECAY,
    FORGETTING,  # The share of its weight that a row has lately lost with each later row.
    SCALE_RATE,  # The least share of a row in the scales; zero if they are never forgotten.
) = range(15)

# The rows of `layout`: the sizes; two for each dense term, as in `kernels.terms`; and the rest for
# each block: where a record has its code or its bag, the dense term that multiplies it, the address
# and the length of its table, and with least squares the address of its levels' places.
SIZES, PARENT, COLUMN, POSITION, MULTIPLIER, TABLE, CAPACITY, PLACES = range(8)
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
    TIMED,  # Whether the half-life is in seconds.
    DERIVATIVES,
    ERRORS,
    LINK,
    CORNER,
    COUNTS,  # The address of a classifier's counts: pairs of an overall and a recent weight.
    COUNTS_LENGTH,
) = range(17)
SIZE_COUNT = 17
IDENTITY, LOGIT, LOG = range(3)  # The links.

# A block's table has a row of these fields for each level, by its code.
EVIDENCE, PRECISION, FIELDS = range(3)

SCORE_BINS = 1 << 16  # Of the histogram of each class's log-odds, from which the AUC comes.
LEVEL_PRIOR_ROWS = 3.0  # Least squares starts a level as if this many rows had shown no effect.
LIGHTEST, HEAVIEST = 1e-30, 1e30  # Weights beyond these could take the sums out of float64.
MOST_GROWTH = 2.0**300  # Here LEVEL_GROWTH or COUNT_GROWTH is divided out of its tables.
TINY = 1e-200  # Keeps a constant term's zero variance out of a divisor.
HUGE = 1e120  # A score whose square is still finite.
