"""Michaelis-Menten kinetics of an enzyme, with and without the antibiotic puromycin.

The data are from Treloar (1974), as given by Bates and Watts (1988) and R's `Puromycin`.
Give a file name to save a picture, which needs matplotlib.
"""

import sys

import sympy as sp

import symfit_core as sf

concentrations = [0.02, 0.02, 0.06, 0.06, 0.11, 0.11, 0.22, 0.22, 0.56, 0.56, 1.1, 1.1]
treated = [76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200]
untreated = [67, 51, 84, 86, 98, 115, 131, 124, 144, 158, 160]

rate, conc, Vm, K = sp.symbols("rate conc Vm K")
model = sf.Model(sp.Eq(rate, Vm * conc / (K + conc)), params=[Vm, K])
print(f"Jacobian: {model.jacobian}\n\n{model.linearity}\n")
fit = model.fit({"conc": concentrations, "rate": treated})
print(fit, end="\n\n")
if len(sys.argv) > 1:
    fit.plot().savefig(sys.argv[1], dpi=80)

# Does the treatment change the top rate? One Vm for each state, and a shared K.
both = {
    "conc": concentrations + concentrations[:11],
    "rate": treated + untreated,
    "state": ["treated"] * 12 + ["untreated"] * 11,
}
print(sf.fit("rate ~ Vm[state]*conc/(K + conc)", both))
