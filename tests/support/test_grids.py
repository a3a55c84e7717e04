"""xarray's variables are paired by their dimensions."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import symfit_core as sf

RANDOM = np.random.default_rng(8)
U, V = np.linspace(1, 3, 6), np.linspace(0, 1, 6) ** 2
Z = 1 + 2 * U[:, None] - 3 * V + RANDOM.normal(0, 0.1, (6, 6))
LINE = sf.Model("z ~ a + b*u", "a b")


@pytest.mark.parametrize(
    "call",
    [
        LINE.fit,
        lambda data: LINE.fit(dict(data)),
        lambda data: LINE.fit(data.chunk()),
        lambda data: LINE.fit(data.assign(other=(("i", "j"), Z))),
        lambda data: sf.lm("z ~ u", data),
        lambda data: sf.smooth("z ~ u", data),
        lambda data: sf.cross_validate(LINE, data, 3),
    ],
)
def test_variables_along_different_dimensions_are_not_paired(call):
    with pytest.raises(sf.DataError, match="lies along '[ij]', but '[uz]' lies along '[ij]'"):
        call(xr.Dataset({"u": ("i", U), "z": ("j", Z[:, 0])}))


def test_a_dimension_without_a_name_or_a_length_is_paired_by_position():
    expected = np.polyfit(U, Z[:, 0], 1)[::-1]
    for u in (xr.DataArray(U), xr.DataArray(U[:, None], dims=("i", "band"))):
        fit = LINE.fit({"u": u, "z": xr.DataArray(Z[:, 0], dims="i")})
        assert_allclose(list(fit.params.values()), expected)


@pytest.mark.parametrize("order", [("u", "v"), ("v", "u")])
def test_a_grid_is_predicted_at_each_of_its_points(order):
    grid = xr.Dataset({"z": (("u", "v"), Z)}, {"u": U, "v": V}).transpose(*order)
    for fit in (sf.fit("z ~ a + b*u + c*v", grid), sf.lm("z ~ u + v", grid)):
        for new in (grid, grid.z):
            assert_allclose(fit.predict(new).value, grid.z.values.ravel() - fit.residuals)
        a, b, c = fit.params.values()
        found = fit.predict(xr.Dataset(coords={"u": [0.0, 1.0], "v": [0.0, 1.0]})).value
        assert_allclose(found, [a, a + c, a + b, a + b + c])


def test_a_grid_may_have_one_line():
    grid = xr.Dataset({"z": (("u", "v"), Z)}, {"u": U, "v": V}).isel(v=[5])
    fit = sf.fit("z ~ a + b*u*v", grid)
    assert_allclose(fit.predict(grid).value, np.polyval(np.polyfit(U, Z[:, 5], 1), U))


def test_a_covariance_is_no_grid():
    matrix = 0.01 * (np.eye(6) + 0.3)
    data = xr.Dataset({"u": ("i", U), "z": ("i", Z[:, 0]), "cov": (("i", "j"), matrix)})
    plain = LINE.fit({"u": U, "z": Z[:, 0]}, sigma=matrix)
    for sigma in ("cov", data["cov"]):
        fit = LINE.fit(data, sigma=sigma)
        assert fit.n == 6
        assert fit.stderr == pytest.approx(plain.stderr)
