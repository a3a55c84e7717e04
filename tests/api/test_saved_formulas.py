"""Files from before formulas were read as they are now keep the meaning that they had.

Each file in `saved_formulas` was written by commit 741ead4, from a fit to `table()` with its rows.
"""

from pathlib import Path

import numpy as np
import pytest

import symfit_core as sf
from symfit_core.api.saving import encoding

FOLDER = Path(__file__).parents[1] / "saved_formulas"


def table():
    row = np.arange(18)
    columns = {"x": 2 + np.sin(row), "my z": 2 + np.cos(3 * row), "k": row % 4}
    columns |= {"g": np.array(list("abc"))[row % 3], "wet": row % 2 == 0, "hot": row % 5 < 2}
    return columns | {"y": 5 + np.sin(row**2) + row % 3}


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_the_formula_gives_the_saved_rows(path, tmp_path):
    sf.load(path).save(tmp_path / "again.json", data=True)
    some = {name: values[4:11] for name, values in table().items()}
    for fit in (sf.load(path), sf.load(tmp_path / "again.json")):
        assert fit.predict(some).value == pytest.approx(fit.fitted[4:11])
        assert fit.model.fit(table()).rss == pytest.approx(fit.rss)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ " + "*".join("abcdefghijklmnopqrstuvw"),
        "y ~ (a + b + c + d + e + f + g + h + i + j + k)**11",
        "(a + b)**999999999 ~ x",
        "y ~ poly(x, 10**9)",
        "y ~ I(x*9**9**9**9)",
        "y ~ I([1]*10**12)",
        "y ~ print(x)",
        "y ~ I(x.__class__)",
        "y ~ C(g, np.ndarray)",
        "y + x ~ g",
        "x + g",
    ],
)
def test_an_absurd_formula_is_damage(formula, tmp_path):
    content = encoding.read(FOLDER / "scaled.json")
    content["model"]["linear"]["formula"] = formula
    encoding.write(tmp_path / "absurd.json", content)
    with pytest.raises(sf.DataError, match="damaged"):
        sf.load(tmp_path / "absurd.json")


@pytest.mark.filterwarnings("ignore::symfit_core.FitWarning")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_cross_validation_keeps_the_meaning(path):
    fit, data, errors = sf.load(path), table(), []
    for left_out in np.eye(18, dtype=bool):
        rest = fit.model.fit({name: values[~left_out] for name, values in data.items()})
        errors.append((fit.fitted + fit.residuals - rest.predict(data).value)[left_out])
    found = sf.cross_validate([fit], data, folds=18)
    assert found["mse"][0] == pytest.approx(np.mean(np.square(errors)))
