"""Model files of format 1, which held the state too, and had one degree and pairs for terms."""

from typing import Any

import msgspec
import numpy as np

from streamreg.model.arrays import from_plain
from streamreg.model.record import Fit
from streamreg.terms.factors import AnyFactor, Category, Power
from streamreg.terms.recipe import compile_terms


def decode(content: bytes) -> Fit:
    old = msgspec.json.decode(content)
    predictor, state = old["predictor"], _with_arrays(old.pop("state"))
    recipe = predictor["recipe"]
    factors: dict[str, AnyFactor] = {name: Power(name) for name in recipe["numbers"]}
    factors |= {name: Category(name) for name in recipe["categories"]}
    terms = compile_terms(factors, recipe["features"], recipe["degree"], recipe["pairs"])
    recipe |= {"terms": msgspec.to_builtins(terms), "strict_margins": True}
    if covariance := (old["inference"] or {}).get("spread"):
        state["covariance"] = _with_arrays(covariance)
    if tally := state.get("tally"):
        tally |= {"notes": [], "rows": tally["rows"] - tally["weightless"]}
    if "gram" in state:
        state["ledger"] = {"parts": state.pop("parts")}

    sd = np.zeros(1)
    if moments := state.get("moments"):
        sd = np.sqrt(moments["squares"] / (moments["weight"] or 1.0))
    unknown = {"array": [0], "values": []}
    fit = msgspec.convert(old | {"values": unknown, "sd": unknown}, Fit, dec_hook=from_plain)
    coef, names = old["coef"], fit.terms.names
    if coef and {*coef, *old["dropped"]} != {*names}:
        raise ValueError("its coefficients do not match its terms")
    return fit.replace(
        values=np.array([coef.get(name) for name in names], float),
        sd=sd,
        progressive="online" in state and "gram" not in state,
        state=state,
    )


def _with_arrays(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_with_arrays(entry) for entry in plain]
    if isinstance(plain, dict) and isinstance(plain.get("array"), list):
        return from_plain(np.ndarray, plain)
    if isinstance(plain, dict):
        return {key: _with_arrays(entry) for key, entry in plain.items()}
    return plain
