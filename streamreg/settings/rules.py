"""How settings bear on each other: when one has an effect, and which cannot go together."""

import re
from collections.abc import Callable, Collection
from functools import partial

from streamreg.errors import UsageError
from streamreg.settings.fields import GROUPS, SPANS, Fields
from streamreg.settings.losses import LOSSES
from streamreg.settings.products import names_in

Rule = tuple[str, Callable[[Fields], bool], str]  # Settings' names, a condition, and some words.
Faults = tuple[tuple[Callable[[Fields], object], str], ...]  # What one setting cannot go with.

_NATURAL_LOG_LOSSES = ("poisson", "gamma", "tweedie", "logistic")  # Their score is a logarithm.


def _losses_with(trait: str) -> str:
    return "loss: " + " or ".join(name for name, loss in LOSSES.items() if getattr(loss, trait))


def _parameter_rule(loss: str, setting: str) -> Rule:
    return setting, lambda s: LOSSES[s.loss].parameter == setting, f"loss: {loss}"


def _duration_rule(name: str) -> Rule:
    advice = f"A duration for {name} needs time, the column with the records' clock."
    return name, lambda s: isinstance(getattr(s, name), str) and s.time is None, advice


# Some settings, when they have an effect, and that condition in words.
_NEEDS: tuple[Rule, ...] = (
    ("exclude", lambda s: s.features is None, "the default features; features lists them all"),
    ("reference", lambda s: not s.penalized, "an unpenalized fit; a penalty keeps every level"),
    ("reference unseen", lambda s: not s.hash_bits, "levels with labels, which hash_bits hashes"),
    ("split_by", lambda s: s.holdout > 0 or s.cross_validated, "holdout or alpha: cv"),
    (
        "seed",
        lambda s: s.holdout > 0 or s.cross_validated or s.samples_cuts or not s.closed_form,
        "something random: holdout, alpha: cv, knots, a descent solver or another loss",
    ),
    *(_parameter_rule(name, loss.parameter) for name, loss in LOSSES.items() if loss.parameter),
    (
        "offset",
        lambda s: s.loss != "multinomial",
        "another loss, as adding it to every class's score changes no probability",
    ),
    ("instruments", lambda s: bool(s.endogenous), "endogenous, the features that they stand for"),
    ("positive", lambda s: s.loss == "logistic", "loss: logistic"),
    ("label_wait default_label", lambda s: s.id is not None, "id, which ties a label to a record"),
    ("alpha", lambda s: s.penalty != "none", "a penalty"),
    ("l1_ratio", lambda s: s.penalty == "elasticnet", "penalty: elasticnet"),
    ("folds", lambda s: s.cross_validated, "a penalty with alpha: cv"),
    ("precision", lambda s: s.closed_form, "solver: exact and loss: squared"),
    (
        "optimizer learning_rate schedule epochs tol scale",
        lambda s: s.solver != "exact",
        "a descent solver (batch, minibatch or sgd)",
    ),
    (
        "learning_rate schedule scale",
        lambda s: s.solver == "exact" or s.optimizer != "auto",
        "optimizer: plain or adagrad; auto chooses its own steps and scaling",
    ),
    ("se", lambda s: s.se == "robust" or not s.cluster, "leaving out cluster, which is robust"),
    ("batch_size", lambda s: s.solver == "minibatch", "solver: minibatch"),
    ("shuffle", lambda s: s.stochastic, "solver: minibatch or sgd"),
    (
        "se cluster",
        lambda s: s.solver == "exact" and not s.penalized and LOSSES[s.loss].standard_errors,
        "standard errors, which need solver: exact, no penalty, and "
        + _losses_with("standard_errors"),
    ),
)

_NOT_BY: Faults = (
    (lambda s: not s.closed_form, "needs solver: exact and loss: squared"),
    (lambda s: s.penalty not in ("none", "ridge"), "takes no penalty but ridge"),
    (lambda s: s.cross_validated, "cannot cross-validate each group. Give alpha a number"),
    (lambda s: s.se == "robust" or s.cluster, "gives only classical standard errors"),
    (lambda s: s.precision == "high", "makes one pass, and so has no precision: high"),
    (lambda s: s.unseen == "average", "has no average effect for a new group or level"),
    (lambda s: s.absorb or s.endogenous or s.hash_bits, "takes no absorb, endogenous or hash_bits"),
)


_NOT_PANELS: Faults = (
    (lambda s: s.solver != "exact", "needs solver: exact"),
    (lambda s: s.penalized, "takes no penalty"),
    (lambda s: s.hash_bits, "takes no hash_bits"),
)
_NOT_ABSORB: Faults = (
    *_NOT_PANELS,
    (lambda s: not LOSSES[s.loss].absorbs, f"needs {_losses_with('absorbs')}"),
    (lambda s: not s.intercept, "takes the intercept's place, so that cannot be turned off"),
    (lambda s: s.precision == "high", "iterates in float64, and so has no precision: high"),
)
_NOT_ENDOGENOUS: Faults = (
    *_NOT_PANELS,
    (lambda s: s.loss != "squared", "needs loss: squared"),
    (lambda s: not s.instruments, "needs instruments, at least one for each of its terms"),
)


def _rules_of(name: str, faults: Faults) -> list[Rule]:
    def applies(clashes: Callable[[Fields], object], settings: Fields) -> bool:
        return bool(getattr(settings, name) and clashes(settings))

    return [(name, partial(applies, clashes), f"{name} {fault}.") for clashes, fault in faults]


def _takes_common_log(expression: str) -> bool:
    """Whether some SQL calls log with one argument, which has base 10."""
    text = re.sub("'[^']*'|\"[^\"]*\"", "_", expression)
    while call := re.search(r"(\w*)\s*\(([^()]*)\)", text):  # An innermost one.
        if call[1].casefold() == "log" and "," not in call[2]:
            return True
        text = f"{text[: call.start()]} _ {text[call.end() :]}"
    return False


# The setting to blame, the condition under which it is refused, and the message.
_CLASHES: tuple[Rule, ...] = (
    (
        "holdout_where",
        lambda s: s.holdout > 0 and s.holdout_where is not None,
        "Give holdout or holdout_where, not both.",
    ),
    (
        "scheduler",
        lambda s: s.scheduler is not None and s.stochastic,
        "minibatch and sgd take the rows in sequence, so they run on one machine. "
        "Leave out scheduler, or use solver: exact or batch.",
    ),
    (
        "offset",
        lambda s: s.loss in _NATURAL_LOG_LOSSES and _takes_common_log(s.offset or ""),
        "In SQL, log has base 10. Write ln(...) in offset, or log10(...) if you mean that.",
    ),
    *_rules_of("by", _NOT_BY),
    *_rules_of("absorb", _NOT_ABSORB),
    *_rules_of("endogenous", _NOT_ENDOGENOUS),
    *(_duration_rule(name) for name in SPANS),
    (
        "interact",
        lambda s: any(len(names_in(product)) < 2 for product in s.interact),
        "Each entry of interact is a product of two or more columns, written a*b.",
    ),
)


def idle_among(names: Collection[str], settings: Fields) -> dict[str, str]:
    """Those of `names` that have no effect in `settings`, each with what it would need."""
    return {
        name: need
        for group, applies, need in _NEEDS
        for name in group.split()
        if name in names and not applies(settings)
    }


def refuse_online(names: Collection[str]) -> None:
    for name in (name for name in GROUPS["Online"] if name in names):
        raise UsageError(f"{name} has no effect on a fit; it is for online learning.", name)


def refuse_clashes(settings: Fields) -> None:
    for name, clashes, message in _CLASHES:
        if clashes(settings):
            raise UsageError(message, name)
