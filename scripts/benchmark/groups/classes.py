"""Classifiers."""

from ..case import Case, Contender, fit
from ..data.classes import CLASSES
from ..targets import US, agree, faster, memory

_NEWTON = "scikit-learn, newton-cholesky"

CASES = [
    Case(
        "classes",
        "Multinomial, 2M × 20 correlated, 7 classes; only streamreg also finds standard errors",
        CLASSES,
        {
            US: fit(),
            "scikit-learn": Contender("peers.scikit_classes.multinomial", solver="lbfgs"),
            _NEWTON: Contender("peers.scikit_classes.multinomial", solver="newton-cholesky"),
        },
        [faster(5, "scikit-learn", _NEWTON), agree(4, _NEWTON), memory()],
        {"loss": "multinomial"},
    ),
]
