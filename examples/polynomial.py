"""An 11th-degree polynomial on 16 noisy points: tamed by a ridge, made sparse by a lasso.

Needs matplotlib and scikit-learn. Give a file name to save the picture.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.tree import DecisionTreeRegressor

import symfit_core as sf

x = np.linspace(-1, 1, 16)
data = {"x": x, "y": np.sin(2.5 * x) + np.random.default_rng(1).normal(0, 0.25, len(x))}
polynomial = "y ~ b0 + " + " + ".join(f"b{i}*x**{i}" for i in range(1, 12))

tree = DecisionTreeRegressor(max_depth=2).fit(x[:, None], data["y"])
fits = {
    "no penalty": sf.fit(polynomial, data),
    "ridge": sf.fit(polynomial, data, penalty=sf.Ridge()),
    "lasso": sf.fit(polynomial, data, penalty=sf.Lasso()),
    "LOESS": sf.smooth("y ~ x", data),
}
print(fits["lasso"], sf.cross_validate(fits | {"tree": tree}, data, folds=8), sep="\n\n")

grid = np.linspace(-1, 1, 400)
curves = {name: fit.predict({"x": grid}).value for name, fit in fits.items()}
curves["tree"] = tree.predict(grid[:, None])
figure, axes = plt.subplots(2, 3, figsize=(10, 5.6), layout="constrained")
for ax, (name, curve) in zip(axes.flat, curves.items(), strict=False):
    ax.plot(grid, np.sin(2.5 * grid), ":", color="gray", label="truth")
    ax.plot(x, data["y"], "k.", label="data")
    ax.plot(grid, curve, label="fit")
    ax.set(title=name, xlabel="x", ylabel="y", ylim=(-1.8, 1.8))
    ax.spines[["top", "right"]].set_visible(False)
axes[0, 0].legend(frameon=False, fontsize="small")
axes[1, 2].set_title("the lasso's path")
fits["lasso"].plot_path(ax=axes[1, 2])
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=90)
